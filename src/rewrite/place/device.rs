//! The devices that a node may ask for.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum DeviceKind {
    #[default]
    Cpu,
    Tpu,
    TpuSystem,
}

/// A device, or a set of them where a part is left open. All jobs and tasks count as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Device {
    pub kind: Option<DeviceKind>,
    pub index: Option<u32>,
}

impl Device {
    /// Reads `/job:worker/task:0/device:TPU:1` or `/cpu:0`. Nothing for a device that the machine lacks.
    pub fn parse(text: &str) -> Option<Device> {
        let is_address =
            |part: &&str| part.is_empty() || ["job:", "replica:", "task:"].iter().any(|key| part.starts_with(key));
        let Some(part) = text.split('/').find(|part| !is_address(part)) else { return Some(Device::default()) };
        let part = part.strip_prefix("device:").unwrap_or(part);
        let (kind, index) = part.split_once(':').unwrap_or((part, "*"));
        let kind = match &*kind.to_ascii_uppercase() {
            "*" => None,
            "CPU" | "XLA_CPU" => Some(DeviceKind::Cpu),
            "TPU" => Some(DeviceKind::Tpu),
            "TPU_SYSTEM" => Some(DeviceKind::TpuSystem),
            // It names a core of a cluster, and means nothing outside one.
            "TPU_REPLICATED_CORE" => return Some(Device::default()),
            _ => return None,
        };
        Some(Device { kind, index: if index == "*" { None } else { Some(index.parse().ok()?) } })
    }

    /// The devices that are in both sets, if there are any.
    pub fn intersect(self, other: Device) -> Option<Device> {
        fn both<T: PartialEq>(first: Option<T>, second: Option<T>) -> Option<Option<T>> {
            (first.is_none() || second.is_none() || first == second).then(|| first.or(second))
        }
        Some(Device { kind: both(self.kind, other.kind)?, index: both(self.index, other.index)? })
    }

    /// The first device of the set: the host comes before the cores.
    pub fn first(self) -> Device {
        Device { kind: Some(self.kind.unwrap_or_default()), index: Some(self.index.unwrap_or(0)) }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            None => "*",
            Some(DeviceKind::Cpu) => "CPU",
            Some(DeviceKind::Tpu) => "TPU",
            Some(DeviceKind::TpuSystem) => "TPU_SYSTEM",
        };
        match self.index {
            Some(index) => write!(f, "/device:{kind}:{index}"),
            None => write!(f, "/device:{kind}:*"),
        }
    }
}
