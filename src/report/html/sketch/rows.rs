//! The rows of a timeline, and their order.

use tpusim_machine::{Direction, Track};

/// Cores beyond these, and their hosts, are left to the trace.
pub(super) const MOST_CORES: usize = 256;
const MOST_HOSTS: usize = MOST_CORES / 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Row {
    lane: Lane,
    /// What waits for its turn on a lane is drawn below it.
    pub is_queue: bool,
}

/// In the order in which they are drawn.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    /// The launches whose first core this is.
    Programs(usize),
    Idle,
    Launch,
    Core(usize, Part),
    Thread(usize, usize),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Units,
    Links,
    Transfers(Direction),
}

impl Lane {
    pub fn of(track: Track) -> Option<Lane> {
        let (core, part) = match track {
            Track::Launch => return Some(Lane::Launch),
            Track::HostThread { host, thread } => return (host < MOST_HOSTS).then_some(Lane::Thread(host, thread)),
            Track::Core(core) => (core, Part::Units),
            Track::Links(core) => (core, Part::Links),
            Track::Dma(core, direction) | Track::Wire(core, direction) => (core, Part::Transfers(direction)),
        };
        (core < MOST_CORES).then_some(Lane::Core(core, part))
    }

    pub fn core(self) -> Option<usize> {
        if let Lane::Core(core, _) = self { Some(core) } else { None }
    }

    pub fn row(self) -> Row {
        Row { lane: self, is_queue: false }
    }

    /// A host's threads share one queue, which is drawn below the last.
    pub fn queue(self) -> Row {
        let lane = if let Lane::Thread(host, _) = self { Lane::Thread(host, usize::MAX) } else { self };
        Row { lane, is_queue: true }
    }
}

impl Row {
    /// Whose it is, and which of their rows; the latter is empty for their main one.
    pub fn names(self) -> (String, &'static str) {
        match self.lane {
            Lane::Programs(0) => ("programs".into(), ""),
            Lane::Programs(core) => (format!("programs, core {core}"), ""),
            Lane::Idle => ("device idle".into(), ""),
            Lane::Launch => ("runtime".into(), ""),
            Lane::Thread(host, _) if self.is_queue => (format!("host {host}"), ""),
            Lane::Thread(host, thread) => (format!("host {host}, thread {thread}"), ""),
            Lane::Core(core, part) => {
                let part = match part {
                    Part::Units => "",
                    Part::Links => "to other chips",
                    Part::Transfers(Direction::ToHost) => "to host",
                    Part::Transfers(Direction::ToDevice) => "to device",
                };
                (format!("core {core}"), part)
            }
        }
    }
}
