//! `covey doctor`.

use std::process::ExitCode;

use anyhow::Result;
use covey_client::{
    Access,
    doctor::{self, Finding, Grade},
};

use crate::output;

pub async fn run(access: Access) -> Result<ExitCode> {
    let mut has_failed = false;
    let print = |subject: &str, Finding(grade, text)| {
        has_failed |= grade == Grade::Failure;
        let mark = match grade {
            Grade::Good => "ok",
            Grade::Skipped => "-",
            Grade::Warning => "WARN",
            Grade::Failure => "FAIL",
        };
        let text = text.replace(char::is_control, " ");
        output::print(|output| writeln!(output, "{mark:<6}{subject:<13}{text}")).ok();
    };
    doctor::examine(&access, print).await;
    Ok(u8::from(has_failed).into())
}
