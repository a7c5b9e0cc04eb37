//! The client, its devices and their memories. They live as long as the process.

use std::ffi::c_int;

use tpusim::Place;
use tpusim::settings::Slice;

use super::abi::{Attribute, Attributes, Items, List, Out, Serialized, Sized, function, query, text};
use super::errors::{Failure, Outcome};
use super::runtime::runtime;
use super::table::Table;

/// Under any other name JAX would lower for no platform that has callbacks and donation.
const PLATFORM: &str = "tpu";
const VERSION: &str = concat!("tpusim ", env!("CARGO_PKG_VERSION"));
pub const MEMORY_KINDS: [&str; 3] = ["device", "pinned_host", "unpinned_host"];

/// It serves as its own topology, as a device does as its own description.
pub struct Client {
    pub devices: Vec<&'static Device>,
    memories: Vec<&'static Memory>,
    /// What tells its slice from others.
    summary: String,
}

pub struct Device {
    pub core: usize,
    kind: &'static str,
    description: String,
    attributes: Attributes,
    /// By kind.
    pub memories: [&'static Memory; 3],
}

pub struct Memory {
    pub core: usize,
    /// Among the [`MEMORY_KINDS`].
    pub kind: usize,
    description: String,
}

impl Client {
    pub fn new(slice: &Slice) -> Client {
        let devices = Vec::from_iter((0..slice.devices).map(|core| &*Box::leak(Box::new(Device::new(slice, core)))));
        let memories = devices.iter().flat_map(|device| device.memories).collect();
        Client { devices, memories, summary: format!("{VERSION}: {} x {:?}", slice.kind, slice.chips) }
    }

    pub fn device(&self, id: impl TryInto<usize> + Copy + std::fmt::Display) -> Outcome<&'static Device> {
        let found = id.try_into().ok().and_then(|id: usize| self.devices.get(id).copied());
        found.ok_or_else(|| Failure::invalid(format!("there is no device {id} among {}", self.devices.len())))
    }
}

impl Device {
    fn new(slice: &Slice, core: usize) -> Device {
        let ([x, y, z], on_chip) = slice.coordinates(core);
        let memory = |kind: usize| {
            let description = format!("TpuMemory(id={}, kind={})", 3 * core + kind, MEMORY_KINDS[kind]);
            &*Box::leak(Box::new(Memory { core, kind, description }))
        };
        Device {
            core,
            kind: slice.kind,
            description: format!("TpuDevice(id={core}, process_index=0, coords=({x},{y},{z}), core_on_chip={on_chip})"),
            attributes: vec![
                Attribute::integers("coords", vec![x as i64, y as i64, z as i64].leak()),
                Attribute::integer("core_on_chip", on_chip),
                Attribute::integer("num_cores", slice.cores_per_device),
                Attribute::integer("slice_index", slice.index_of(core)),
            ],
            memories: [0, 1, 2].map(memory),
        }
    }
}

impl Memory {
    pub fn place(&self) -> Place {
        if self.kind == 0 { Place::Hbm(self.core) } else { Place::Host(self.core) }
    }

    pub fn device(&self) -> &'static Device {
        runtime().client.devices[self.core]
    }
}

#[repr(C)]
struct CreateClient {
    options_and_store: [usize; 6],
    client: Out<&'static Client>,
}

#[repr(C)]
struct Lookup {
    client: &'static Client,
    id: c_int,
    device: Out<&'static Device>,
}

#[repr(C)]
struct DefaultAssignment {
    client: &'static Client,
    replicas_and_partitions: [c_int; 2],
    count: usize,
    devices: Items<c_int>,
}

/// A list whose count comes first.
#[repr(C)]
pub struct Counted<T>(usize, Items<T>);

impl<T> Counted<T> {
    pub fn of(items: &[T]) -> Counted<T> {
        Counted(items.len(), Items::of(items))
    }
}

#[repr(C)]
#[derive(Default)]
struct DeviceMemory {
    in_use: u64,
    peak: Stat,
    allocations: Stat,
    largest_allocation: Stat,
    limit: Stat,
    others: [Stat; 6],
}

/// A number, and whether it is set.
#[repr(C)]
#[derive(Default)]
struct Stat(u64, bool);

pub fn fill(table: &mut Table) {
    table.do_nothing_for(&["Plugin_Initialize", "Client_Destroy", "TopologyDescription_Destroy"]);
    table.set("Plugin_Attributes", function!(Out<List<u8>>, no_attributes));
    table.set("Client_Create", function!(CreateClient, create));
    table.set("Client_ProcessIndex", query!(Client, c_int, |_| 0));
    table.set("Client_AddressableMemories", query!(Client, List<&Memory>, |client| List::of(&client.memories)));
    table.set("Client_DefaultDeviceAssignment", function!(DefaultAssignment, assign));
    table.set("Client_TopologyDescription", query!(Client, &Client, |client| client));
    table.set("TopologyDescription_Attributes", query!(Client, List<u8>, |_| List::of(&[])));
    table.set("TopologyDescription_Serialize", query!(Client, Serialized, |it| Serialized::of(it.summary.as_bytes())));
    for name in ["Client_PlatformName", "TopologyDescription_PlatformName"] {
        table.set(name, query!(Client, List<u8>, |_| text(PLATFORM)));
    }
    for name in ["Client_PlatformVersion", "TopologyDescription_PlatformVersion"] {
        table.set(name, query!(Client, List<u8>, |_| text(VERSION)));
    }
    for name in ["Client_Devices", "Client_AddressableDevices", "TopologyDescription_GetDeviceDescriptions"] {
        table.set(name, query!(Client, List<&Device>, |client| List::of(&client.devices)));
    }
    for name in ["Client_LookupDevice", "Client_LookupAddressableDevice"] {
        table.set(name, function!(Lookup, |call| call.client.device(call.id).map(|device| call.device.set(device))));
    }

    table.set("Device_GetDescription", query!(Device, &Device, |device| device));
    table.set("Device_IsAddressable", query!(Device, bool, |_| true));
    table.set("Device_AddressableMemories", query!(Device, List<&Memory>, |device| List::of(&device.memories)));
    table.set("Device_DefaultMemory", query!(Device, &Memory, |device| device.memories[0]));
    table.set("Device_MemoryStats", query!(Device, DeviceMemory, memory_stats));
    table.set("DeviceDescription_ProcessIndex", query!(Device, c_int, |_| 0));
    table.set("DeviceDescription_Kind", query!(Device, List<u8>, |device| text(device.kind)));
    table.set(
        "DeviceDescription_Attributes",
        query!(Device, Counted<Sized<Attribute>>, |it| Counted::of(&it.attributes)),
    );
    for name in ["Device_LocalHardwareId", "DeviceDescription_Id"] {
        table.set(name, query!(Device, c_int, |device| device.core as c_int));
    }
    for name in ["DeviceDescription_DebugString", "DeviceDescription_ToString"] {
        table.set(name, query!(Device, List<u8>, |device| text(&device.description)));
    }

    table.set("Memory_Id", query!(Memory, c_int, |memory| (3 * memory.core + memory.kind) as c_int));
    table.set("Memory_Kind", query!(Memory, List<u8>, |memory| text(MEMORY_KINDS[memory.kind])));
    table.set("Memory_Kind_Id", query!(Memory, c_int, |memory| memory.kind as c_int));
    table.set(
        "Memory_AddressableByDevices",
        query!(Memory, List<&Device>, |it| List::of(&runtime().client.devices[it.core..][..1])),
    );
    for name in ["Memory_DebugString", "Memory_ToString"] {
        table.set(name, query!(Memory, List<u8>, |memory| text(&memory.description)));
    }
}

fn no_attributes(attributes: &mut Out<List<u8>>) -> Outcome {
    attributes.set(List::of(&[]));
    Ok(())
}

fn create(call: &mut CreateClient) -> Outcome {
    call.client.set(&runtime().client);
    Ok(())
}

fn assign(call: &mut DefaultAssignment) -> Outcome {
    for (id, slot) in (0..).zip(call.devices.room(call.count)) {
        slot.write(id);
    }
    Ok(())
}

fn memory_stats(device: &Device) -> DeviceMemory {
    let hbm = runtime().with_process(|process| process.session.hbm_use(device.core));
    let [peak, allocations, limit] = [hbm.peak, hbm.allocations, hbm.capacity].map(|value| Stat(value, true));
    DeviceMemory { in_use: hbm.in_use, peak, allocations, limit, ..DeviceMemory::default() }
}
