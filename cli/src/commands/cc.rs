//! `covey cc`.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use covey_cc::Build;
use covey_platform::{SYSTEM, System};

use crate::process;

#[derive(clap::Args)]
pub struct Args {
    /// Run the tasks as WebAssembly, so that every kind of peer can take them
    #[arg(long)]
    wasi: bool,
    /// The C compiler, which must be GCC or Clang
    #[arg(long, value_name = "COMMAND", env = "COVEY_CC", default_value = "cc")]
    cc: String,
    /// The C compiler for --wasi
    #[arg(long, value_name = "COMMAND", env = "COVEY_WASI_CC", default_value = "clang --target=wasm32-wasi")]
    wasi_cc: String,
    /// All of the program's C files, and the compiler's flags, such as -O2 prog.c -o prog -lm
    #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true, value_name = "FILE|FLAG")]
    words: Vec<OsString>,
}

pub fn run(Args { wasi, cc, wasi_cc, mut words }: Args) -> Result<()> {
    ensure!(
        SYSTEM == System::Linux,
        "`covey cc` runs only on Linux. With --wasi, this machine can run its tasks"
    );
    let wasi = wasi | (words.extract_if(.., |word| word == "--wasi").count() > 0);
    Ok(Build { words, compiler: cc, wasi_compiler: wasi.then_some(wasi_cc), covey: process::program()? }
        .run()?)
}
