//! How the host knows its own requests again.

/// The host's own name for something that it waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket(pub u32, pub u32);
