//! Checks that starts and ends come in pairs: `send` and `send-done`, `copy-start` and `copy-done`, and so on.

use cranelift_entity::SecondaryMap;

use crate::findings::Findings;
use crate::{Computation, InstrId, Op};

pub(super) fn check(computation: &Computation, findings: &mut Findings) {
    let mut ends: SecondaryMap<InstrId, u32> = SecondaryMap::new();
    for user in computation.instructions.values() {
        for &id in &user.operands {
            let operand = &computation[id];
            ends[id] += u32::from(is_end(&user.op));
            if !is_end(&user.op) && is_start(&operand.op) {
                findings.add(computation, user, format_args!("it reads {} before its end", operand.describe()));
            } else if is_end(&user.op) && !continues(&user.op, &operand.op) {
                let message = format_args!("{} is not its start: the kind or the channel differs", operand.describe());
                findings.add(computation, user, message);
            }
        }
    }
    for (id, start) in computation.instructions.iter().filter(|(_, instruction)| is_start(&instruction.op)) {
        if ends[id] != 1 {
            findings.add(computation, start, format_args!("it needs one `-done`, but has {}", ends[id]));
        } else if id == computation.root {
            findings.add(computation, start, "it can't be the ROOT, since it has no value until its end");
        }
    }
}

fn is_start(op: &Op) -> bool {
    use Op::*;
    matches!(op, Send(_) | Recv(_) | CopyStart | CollectiveStart(_) | AsyncStart(_) | AsyncUpdate)
}

fn is_end(op: &Op) -> bool {
    use Op::*;
    matches!(op, SendDone(_) | RecvDone(_) | CopyDone | CollectiveDone | AsyncUpdate | AsyncDone)
}

fn continues(end: &Op, start: &Op) -> bool {
    use Op::*;
    match (start, end) {
        (Send(started), SendDone(done)) | (Recv(started), RecvDone(done)) => {
            (started.channel_id, started.is_host_transfer) == (done.channel_id, done.is_host_transfer)
        }
        (CopyStart, CopyDone) | (CollectiveStart(_), CollectiveDone) => true,
        (AsyncStart(_) | AsyncUpdate, AsyncUpdate | AsyncDone) => true,
        _ => false,
    }
}
