//! How a worker or another program ended. Not part of the public interface.

use std::{fmt, process::ExitStatus};

use tokio::io::{AsyncRead, AsyncReadExt};

/// How much of the end of a program's output is kept, to explain its exit.
const TAIL_BYTES: usize = 512;
/// What C, C++ and Rust programs print when they give up for lack of memory.
const OUT_OF_MEMORY_MESSAGES: [&str; 6] = [
    "out-of-memory",
    "bad_alloc",
    "memory allocation of",
    "Cannot allocate memory",
    "paging file is too small",
    "Resource temporarily unavailable",
];

/// It displays as the rest of a sentence that names the program, such as "ended (exit status: 1): no such file".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    pub cause: ExitCause,
    /// The end of the program's output, as one line.
    pub output_tail: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExitCause {
    Success,
    /// It exited with an error code, or a signal ended it.
    Failure(ExitStatus),
    /// It failed, and its output says that it could not allocate memory.
    OutOfMemory(ExitStatus),
    /// The nodelet or the kernel killed it for passing a cap. The text says which.
    OverCap(String),
    /// Its host lost track of it, as when its virtual machine dies. The text says why.
    Lost(String),
    /// It was alive but made no progress, so its host killed it.
    Stuck {
        seconds: u64,
    },
    /// It closed its socket or sent a malformed message, and went on running, so its host killed it.
    BrokeProtocol,
    /// It never started, since its image cannot be unpacked. The text says why.
    BadImage(String),
}

impl Exit {
    /// Classifies the end of a program that its host did not kill.
    pub fn classify(status: ExitStatus, output_tail: String) -> Self {
        let cause = if status.success() {
            ExitCause::Success
        } else if OUT_OF_MEMORY_MESSAGES.iter().any(|message| output_tail.contains(message)) {
            ExitCause::OutOfMemory(status)
        } else {
            ExitCause::Failure(status)
        };
        Self { cause, output_tail }
    }
}

impl From<ExitCause> for Exit {
    fn from(cause: ExitCause) -> Self {
        Self { cause, output_tail: String::new() }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.cause {
            ExitCause::Success => write!(f, "ended ({})", ExitStatus::default()),
            ExitCause::Failure(status) | ExitCause::OutOfMemory(status) => write!(f, "ended ({status})"),
            ExitCause::OverCap(cap) => write!(f, "ended ({cap})"),
            ExitCause::Lost(why) => write!(f, "ended, since {why}"),
            ExitCause::Stuck { seconds } => write!(f, "made no progress for {seconds} s"),
            ExitCause::BadImage(why) => write!(f, "cannot have its image: {why}"),
            ExitCause::BrokeProtocol => write!(f, "broke the protocol"),
        }?;
        if self.output_tail.is_empty() { Ok(()) } else { write!(f, ": {}", self.output_tail) }
    }
}

/// Reads a program's output to its end, and returns the last part as one line.
pub async fn read_output_tail(mut output: impl AsyncRead + Unpin) -> String {
    let (mut tail, mut buffer) = (Vec::new(), vec![0; 4096]);
    while let Ok(count @ 1..) = output.read(&mut buffer).await {
        tail.extend(&buffer[..count]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
    let text = String::from_utf8_lossy(&tail).replace(char::is_control, " ");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn only_a_failure_whose_output_says_so_is_out_of_memory() {
        // This test's own program fails at an unknown flag.
        let mut failing = Command::new(std::env::current_exe().unwrap());
        let (success, failed) =
            (ExitStatus::default(), failing.arg("--unknown").stderr(Stdio::null()).status().unwrap());
        let exit = |status, output: &str| Exit::classify(status, output.into());
        assert_eq!(exit(failed, "what(): std::bad_alloc").cause, ExitCause::OutOfMemory(failed));
        assert_eq!(exit(failed, "assertion failed").cause, ExitCause::Failure(failed));
        assert_eq!(exit(success, "caught std::bad_alloc").cause, ExitCause::Success);
        assert_eq!(exit(failed, "no file").to_string(), format!("ended ({failed}): no file"));
        assert_eq!(exit(success, "").to_string(), format!("ended ({success})"));
    }
}
