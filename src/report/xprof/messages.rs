//! The messages of an XSpace, as far as tpusim fills them. The numbers are those of XProf's `xplane` and `op_metrics`.

use std::collections::BTreeMap;

use prost::{Message, Oneof};

#[derive(Message)]
pub(super) struct XSpace {
    /// Each an encoded [`XPlane`], so that only one is in memory as messages at a time.
    #[prost(bytes = "vec", repeated, tag = 1)]
    pub planes: Vec<Vec<u8>>,
    #[prost(string, repeated, tag = 3)]
    pub warnings: Vec<String>,
    #[prost(string, repeated, tag = 4)]
    pub host_names: Vec<String>,
}

#[derive(Message)]
pub(super) struct XPlane {
    #[prost(int64, tag = 1)]
    pub id: i64,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 3)]
    pub lines: Vec<XLine>,
    #[prost(btree_map = "int64, message", tag = 4)]
    pub event_metadata: BTreeMap<i64, XMetadata>,
    #[prost(btree_map = "int64, message", tag = 5)]
    pub stat_metadata: BTreeMap<i64, XMetadata>,
    #[prost(message, repeated, tag = 6)]
    pub stats: Vec<XStat>,
}

#[derive(Message)]
pub(super) struct XLine {
    #[prost(int64, tag = 1)]
    pub id: i64,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 4)]
    pub events: Vec<XEvent>,
}

#[derive(Message)]
pub(super) struct XEvent {
    #[prost(int64, tag = 1)]
    pub metadata: i64,
    /// An event without one is read as a total over many.
    #[prost(int64, optional, tag = 2)]
    pub offset_ps: Option<i64>,
    #[prost(int64, tag = 3)]
    pub duration_ps: i64,
    #[prost(message, repeated, tag = 4)]
    pub stats: Vec<XStat>,
}

/// Of an event. That of a statistic has only the first two fields.
#[derive(Clone, PartialEq, Message)]
pub(super) struct XMetadata {
    #[prost(int64, tag = 1)]
    pub id: i64,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(string, tag = 4)]
    pub display_name: String,
    #[prost(message, repeated, tag = 5)]
    pub stats: Vec<XStat>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct XStat {
    #[prost(int64, tag = 1)]
    pub metadata: i64,
    #[prost(oneof = "StatValue", tags = "2, 3, 4, 5, 6")]
    pub value: Option<StatValue>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum StatValue {
    #[prost(double, tag = 2)]
    Float(f64),
    #[prost(uint64, tag = 3)]
    Count(u64),
    #[prost(int64, tag = 4)]
    Integer(i64),
    #[prost(string, tag = 5)]
    Text(String),
    #[prost(bytes, tag = 6)]
    Encoded(Vec<u8>),
}

#[derive(Message)]
struct MemoryAccesses {
    #[prost(message, repeated, tag = 1)]
    each: Vec<MemoryAccess>,
}

#[derive(Message)]
struct MemoryAccess {
    #[prost(int32, tag = 1)]
    kind: i32,
    #[prost(uint64, tag = 2)]
    memory_space: u64,
    #[prost(uint64, tag = 3)]
    bytes: u64,
}

impl StatValue {
    pub fn hbm_accesses(read: u64, written: u64) -> StatValue {
        const HBM: u64 = 1;
        const READ: i32 = 1;
        const WRITE: i32 = 2;
        let each =
            [(READ, read), (WRITE, written)].map(|(kind, bytes)| MemoryAccess { kind, memory_space: HBM, bytes });
        StatValue::Encoded(MemoryAccesses { each: each.into() }.encode_to_vec())
    }
}

/// The statistics that XProf looks for by name.
#[derive(Clone, Copy)]
pub(super) enum Stat {
    DeviceKind = 1,
    PeakTeraflops,
    PeakHbmGigabytes,
    Program,
    Symbol,
    Category,
    FrameworkOp,
    Source,
    Shape,
    Flops,
    BytesAccessed,
    MemoryAccesses,
    Flow,
    CallKind,
    Call,
    Bytes,
    Channel,
    Stage,
    Bound,
}

impl Stat {
    /// The last four are tpusim's own, which XProf shows as they are.
    const NAMES: [(Stat, &str); 19] = [
        (Stat::DeviceKind, "device_type_string"),
        (Stat::PeakTeraflops, "peak_teraflops_per_second"),
        (Stat::PeakHbmGigabytes, "peak_hbm_bw_gigabytes_per_second"),
        (Stat::Program, "program_id"),
        (Stat::Symbol, "symbol_id"),
        (Stat::Category, "hlo_category"),
        (Stat::FrameworkOp, "tf_op"),
        (Stat::Source, "source"),
        (Stat::Shape, "shape_with_layout"),
        (Stat::Flops, "flops"),
        (Stat::BytesAccessed, "bytes_accessed"),
        (Stat::MemoryAccesses, "memory_access_breakdown"),
        (Stat::Flow, "flow"),
        (Stat::CallKind, "_ct"),
        (Stat::Call, "_c"),
        (Stat::Bytes, "bytes"),
        (Stat::Channel, "channel"),
        (Stat::Stage, "stage"),
        (Stat::Bound, "bound_by"),
    ];

    pub fn of(self, value: StatValue) -> XStat {
        XStat { metadata: self as i64, value: Some(value) }
    }

    pub fn count(self, count: u64) -> XStat {
        self.of(StatValue::Count(count))
    }

    pub fn text(self, text: impl ToString) -> XStat {
        self.of(StatValue::Text(text.to_string()))
    }

    pub fn metadata() -> BTreeMap<i64, XMetadata> {
        let named = |id, name: &str| (id, XMetadata { id, name: name.into(), ..XMetadata::default() });
        Stat::NAMES.into_iter().map(|(stat, name)| named(stat as i64, name)).collect()
    }
}
