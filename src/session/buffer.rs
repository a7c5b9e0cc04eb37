//! Arrays that stay on the simulated machine between launches, and their ways there and back.

use std::sync::Arc;

use smol_str::format_smolstr;
use tpusim_hlo::{ArrayShape, Module, Value};
use tpusim_machine::{Chip, Direction, Memory, Moment};

use super::log::{RequestId, Way};
use super::{HbmUse, Lease, Session, WaitCause};
use crate::error::bail;
use crate::graph::Name;
use crate::units::bytes;
use crate::{Array, DType, Error, Result};

/// Where a buffer lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In the HBM of this core.
    Hbm(usize),
    /// In the memory of this core's host.
    Host(usize),
}

impl Place {
    /// The core that it belongs to.
    pub fn core(self) -> usize {
        let (Place::Hbm(core) | Place::Host(core)) = self;
        core
    }
}

/// An array in a core's HBM or in its host's memory. Clones share it, and its room is free once all are dropped.
#[derive(Clone)]
pub struct Buffer {
    pub(super) shape: ArrayShape,
    pub(super) value: Value,
    pub(super) place: Place,
    pub(super) session: u64,
    pub(super) ready: Ready,
    pub(super) lease: Option<Arc<Lease>>,
}

/// When an array is there, and the request of the log that made it, if any did.
#[derive(Clone, Copy, Default)]
pub(super) struct Ready {
    pub moment: Moment,
    pub request: Option<RequestId>,
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} in {:?})", self.shape, self.place)
    }
}

impl Buffer {
    /// As [`Array::dtype`].
    pub fn dtype(&self) -> &'static str {
        self.shape.dtype.name()
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape.dims
    }

    /// Where it lies.
    pub fn place(&self) -> Place {
        self.place
    }

    /// With its padding; 0 if it lies in the host's memory.
    pub fn hbm_bytes(&self) -> u64 {
        self.lease.as_ref().map_or(0, |lease| lease.bytes())
    }

    /// A buffer that can only be [waited for](Session::wait), and so keeps no memory taken.
    #[must_use]
    pub fn without_contents(self) -> Buffer {
        Buffer { value: Value::Absent, lease: None, ..self }
    }

    /// Its elements, at no cost in simulated time. Nothing if they were not computed.
    pub fn peek(&self) -> Option<Array> {
        self.value.as_tensor().cloned().map(Array)
    }
}

impl Session {
    /// A buffer that is there from the start, at no cost in time.
    pub fn put(&mut self, array: Array, place: Place) -> Result<Buffer> {
        self.allocate(ArrayShape::of(&array.0), Value::Array(array.0), place)
    }

    /// As [`put`](Session::put), for an array whose elements nobody has. It serves where only times are computed.
    pub fn put_unknown(&mut self, dtype: &str, shape: &[usize], place: Place) -> Result<Buffer> {
        match DType::from_name(dtype).filter(|_| ArrayShape::is_addressable(shape)) {
            Some(dtype) => self.allocate(ArrayShape::new(dtype, shape), Value::Absent, place),
            None => bail!("there is no array of the type `{dtype}` and the shape {shape:?}"),
        }
    }

    /// Sends an array from the caller. The caller goes on, and a launch that takes the buffer waits for it.
    pub fn upload(&mut self, mut array: Array, place: Place) -> Result<Buffer> {
        self.last_upload.share(&mut array.0);
        let on_host = self.put(array, Place::Host(place.core()))?;
        self.copy(&on_host, place)
    }

    /// Another buffer with the same elements. The caller goes on.
    pub fn copy(&mut self, buffer: &Buffer, to: Place) -> Result<Buffer> {
        let copy = self.allocate(buffer.shape.clone(), buffer.value.clone(), to)?;
        let (core, way) = match (buffer.place, to) {
            (Place::Host(_), Place::Hbm(core)) => (core, Way::OverHostLink(Direction::ToDevice)),
            (Place::Hbm(core), Place::Host(_)) => (core, Way::OverHostLink(Direction::ToHost)),
            (Place::Hbm(core), Place::Hbm(other)) if core != other => (core, Way::BetweenChips),
            _ => return Ok(Buffer { ready: self.ready(buffer), ..copy }),
        };
        Ok(Buffer { ready: self.move_array(core, &buffer.shape, way, self.ready(buffer)), ..copy })
    }

    /// The caller waits until all the buffers are there. The report says what its waits at each `site` cost.
    pub fn wait<'a>(&mut self, buffers: impl IntoIterator<Item = &'a Buffer>, site: &str) {
        let last = buffers.into_iter().map(|buffer| self.ready(buffer)).max_by_key(|ready| ready.moment.time);
        last.into_iter().for_each(|ready| self.wait_for(ready, site));
    }

    /// Brings a buffer to the host, and waits for that. Gives nothing if its elements were not computed.
    pub fn download(&mut self, buffer: &Buffer, site: &str) -> Option<Array> {
        let on_host = self.copy(buffer, Place::Host(buffer.place.core())).expect("the host has room");
        self.wait([&on_host], site);
        buffer.peek()
    }

    /// How much of a core's HBM is taken.
    pub fn hbm_use(&self, core: usize) -> HbmUse {
        HbmUse { capacity: self.conditions.chip.hbm_bytes_per_device(), ..self.ledger.books().figures(core) }
    }

    pub(super) fn ready(&self, buffer: &Buffer) -> Ready {
        if buffer.session == self.id { buffer.ready } else { Ready::default() }
    }

    pub(super) fn move_array(&mut self, core: usize, array: &ArrayShape, way: Way, after: Ready) -> Ready {
        self.enter_step();
        let moment = match way {
            Way::OverHostLink(Direction::ToHost) => {
                self.machine.copy(core, array, Direction::ToHost, after.moment, "downloads")
            }
            Way::OverHostLink(Direction::ToDevice) => {
                self.machine.copy(core, array, Direction::ToDevice, after.moment, "uploads")
            }
            Way::BetweenChips => self.machine.copy_across(core, array, after.moment, "copies"),
        };
        Ready { moment, request: self.log.copy(core, array, way, after.request) }
    }

    pub(super) fn wait_for(&mut self, ready: Ready, site: &str) {
        if !self.machine.is_in_step() || self.skips(site, WaitCause::Results) {
            return;
        }
        let waited = self.machine.wait_until(ready.moment);
        self.log.wait(ready.request, site);
        self.waits.note(site, WaitCause::Results, ready.moment.time - waited..ready.moment.time, &mut self.machine);
    }

    fn allocate(&mut self, shape: ArrayShape, value: Value, place: Place) -> Result<Buffer> {
        check_core(place.core())?;
        if shape.dtype == DType::String {
            bail!("a buffer holds numbers, not strings");
        }
        let mut buffer = Buffer { shape, value, place, session: self.id, ready: Ready::default(), lease: None };
        if let Place::Hbm(core) = place {
            let name = format_smolstr!("{} from the host", buffer.shape);
            let lease = self.ledger.lease(core, self.conditions.chip.padded_bytes(&buffer.shape), name);
            self.occupy(core, &Memory::default(), &[], || format!("an array of {}", buffer.shape))?;
            buffer.lease = Some(Arc::new(lease));
        }
        Ok(buffer)
    }

    /// Enters a program in a core's books, unless it must be refused for lack of room.
    pub(super) fn occupy(
        &self,
        core: usize,
        program: &Memory,
        arguments: &[&Lease],
        who: impl Fn() -> String,
    ) -> Result<()> {
        let (mut books, chip) = (self.ledger.books(), &self.conditions.chip);
        if self.refuses_overflow && books.needed(core, program, arguments) > chip.hbm_bytes_per_device() {
            let needs = format!("with {}, core {core} needs", who());
            return Err(out_of_hbm(&needs, &books.itemized(core, program, arguments), chip));
        }
        books.run(core, program, arguments);
        Ok(())
    }
}

/// A TPU's compiler refuses a program that would not fit on an empty core.
pub(super) fn check_fit(name: &str, program: &Memory, chip: &Chip) -> Result<()> {
    if program.peak_bytes > chip.hbm_bytes_per_device() {
        return Err(out_of_hbm(&format!("`{name}` by itself needs"), program, chip));
    }
    Ok(())
}

fn out_of_hbm(who_needs: &str, memory: &Memory, chip: &Chip) -> Error {
    let listed = |(name, size): &(Name, u64)| format!("\n  {:>10}  {name}", bytes(*size));
    Error::out_of_memory(format!(
        "out of HBM: {who_needs} {}, and a {} device has {}. Its largest buffers are:{}\n\
         Shard or donate them, or delete those that are no longer needed",
        bytes(memory.peak_bytes),
        chip.name,
        bytes(chip.hbm_bytes_per_device()),
        memory.largest.iter().map(listed).collect::<String>(),
    ))
}

pub(super) fn check_core(core: usize) -> Result<()> {
    if core >= Module::MAX_CORES {
        bail!("there is no core {core}: ordinals run from 0 to {}", Module::MAX_CORES - 1);
    }
    Ok(())
}
