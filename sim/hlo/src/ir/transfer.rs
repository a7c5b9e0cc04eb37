//! Transfers between a core and its host, and the one reading of their names.

use std::fmt;
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::Sharding;
use crate::Result;
use crate::syntax::Cursor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Direction {
    ToHost,
    ToDevice,
}

impl Direction {
    /// The key that stands for a core's outfeed or infeed, which has none of its own.
    pub fn feed_key(self) -> &'static str {
        match self {
            Direction::ToHost => "outfeed",
            Direction::ToDevice => "infeed",
        }
    }

    fn infix(self) -> &'static str {
        match self {
            Direction::ToHost => "_dtoh_",
            Direction::ToDevice => "_htod_",
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Direction::ToHost => "to the host",
            Direction::ToDevice => "to the device",
        })
    }
}

/// One end of a channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub channel_id: u64,
    pub is_host_transfer: bool,
    pub name: Arc<ValueName>,
    /// The core that `sharding={maximal device=N}` pins the transfer to.
    pub device: Option<usize>,
}

impl Transfer {
    /// The frontend attribute that holds the name.
    pub const KEY_ATTRIBUTE: &str = "_xla_host_transfer_rendezvous";

    /// The core that the text of a sharding pins a transfer to.
    pub fn device_of(sharding: &str) -> Result<Option<usize>> {
        Sharding::parse(Cursor::new(sharding)).map(|shardings| Sharding::pinned(&shardings))
    }
}

/// The name of a value that crosses, with all that TensorFlow's bridges put into it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ValueName {
    /// `_xla_host_transfer_rendezvous`, else the channel id as text.
    pub whole: SmolStr,
    /// `KEY_dtoh_2` is value 2 of `KEY`. Any other name is a key of its own, with one value.
    pub key: SmolStr,
    pub index: usize,
    /// What it shares with the other values of its region or feed, both ways. JAX's names have no such part.
    pub family: Option<SmolStr>,
    /// The key without what all of TensorFlow's keys begin with.
    pub label: SmolStr,
    /// It tells the host which way a branch or a loop goes.
    pub is_predicate: bool,
}

impl ValueName {
    pub fn parse(whole: &str, direction: Direction) -> ValueName {
        let numbered = whole.rsplit_once(direction.infix()).and_then(|(key, index)| Some((key, index.parse().ok()?)));
        let (key, index) = numbered.unwrap_or((whole, 0));
        // The MLIR bridge has a key for each direction.
        let family = key.strip_suffix("_args").or(key.strip_suffix("_retvals")).unwrap_or(key);
        ValueName {
            whole: whole.into(),
            key: key.into(),
            index,
            family: numbered.map(|_| family.into()),
            label: key.trim_start_matches("host_compute_channel_").into(),
            is_predicate: direction == Direction::ToHost && key.starts_with("oc_"),
        }
    }

    pub fn numbered(key: &str, direction: Direction, index: usize) -> ValueName {
        ValueName::parse(&format_smolstr!("{key}{}{index}", direction.infix()), direction)
    }

    pub fn of_feed(direction: Direction) -> ValueName {
        let key = direction.feed_key();
        ValueName { family: Some(key.into()), ..ValueName::parse(key, direction) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_direction_numbers_a_value() {
        let parts = |whole, direction| {
            let name = ValueName::parse(whole, direction);
            (name.key.to_string(), name.index, name.family.map(String::from))
        };
        assert_eq!(parts("k_args_dtoh_12", Direction::ToHost), ("k_args".into(), 12, Some("k".into())));
        assert_eq!(parts("k_retvals_htod_0", Direction::ToDevice), ("k_retvals".into(), 0, Some("k".into())));
        assert_eq!(parts("k_dtoh_1", Direction::ToDevice), ("k_dtoh_1".into(), 0, None));
        assert_eq!(parts("k_dtoh_x", Direction::ToHost), ("k_dtoh_x".into(), 0, None));
        assert_eq!(ValueName::numbered("k_dtoh_1", Direction::ToHost, 2).key, "k_dtoh_1");
    }
}
