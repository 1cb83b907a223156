//! A program's exit as it travels from a virtual machine to its host.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use covey_proto::v1::{ProgramExit, program_exit::Cause};
use covey_sdk::exit::{Exit, ExitCause};

pub(super) fn encode(Exit { cause, output_tail }: Exit) -> ProgramExit {
    let cause = match cause {
        ExitCause::Success => Cause::WaitStatus(0),
        ExitCause::Failure(status) | ExitCause::OutOfMemory(status) => Cause::WaitStatus(status.into_raw()),
        ExitCause::OverCap(cap) => Cause::OverCap(cap),
        ExitCause::Lost(why) => Cause::Lost(why),
        // Only the host speaks the worker protocol, so a guest never finds these.
        ExitCause::Stuck { .. } | ExitCause::BrokeProtocol | ExitCause::BadImage(_) => {
            Cause::Lost(format!("it {}", Exit::from(cause)))
        }
    };
    ProgramExit { cause: Some(cause), output_tail }
}

pub(super) fn decode(ProgramExit { cause, output_tail }: ProgramExit) -> Exit {
    let cause = match cause {
        Some(Cause::WaitStatus(status)) => return Exit::classify(ExitStatus::from_raw(status), output_tail),
        Some(Cause::OverCap(cap)) => ExitCause::OverCap(cap),
        Some(Cause::Lost(why)) => ExitCause::Lost(why),
        None => ExitCause::Lost("the virtual machine broke the protocol".into()),
    };
    Exit { cause, output_tail }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_sees_the_exit_that_the_guest_saw() {
        for exit in [
            Exit::classify(ExitStatus::default(), "done".into()),
            Exit::classify(ExitStatus::from_raw(3 << 8), "no such file".into()),
            Exit::classify(ExitStatus::from_raw(libc::SIGABRT), "std::bad_alloc".into()),
            ExitCause::OverCap("it passed its cap of 3 processes".into()).into(),
        ] {
            assert_eq!(decode(encode(exit.clone())), exit);
        }
    }
}
