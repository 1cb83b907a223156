//! Asking a Python environment what it is made of.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde::Deserialize;

/// The library is found among the files that the interpreter has mapped.
const QUESTION: &str = "import json, os, sys
maps = [line.split(None, 5)[-1].strip() for line in open('/proc/self/maps')]
print(json.dumps({
    'base': os.path.realpath(sys.base_prefix),
    'interpreter': os.path.realpath(sys.executable),
    'path': [os.path.realpath(it) for it in sys.path if os.path.isdir(it)],
    'libraries': sorted({it for it in maps if os.path.basename(it).startswith('libpython')}),
}))";

/// All its paths are free of symbolic links.
#[derive(Deserialize)]
pub(super) struct Survey {
    /// The installation that a virtualenv was made from. A conda prefix is its own.
    pub base: PathBuf,
    pub interpreter: PathBuf,
    /// The folders that modules are imported from.
    pub path: Vec<PathBuf>,
    pub libraries: Vec<PathBuf>,
}

impl Survey {
    pub fn of(prefix: &Path) -> io::Result<Self> {
        let python = prefix.join("bin/python");
        let asked = Command::new(&python).args(["-I", "-B", "-c", QUESTION]).stdin(Stdio::null()).output();
        let output =
            asked.map_err(|error| io::Error::other(format!("cannot run {}: {error}", python.display())))?;
        let answer = output.stdout.trim_ascii().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        serde_json::from_slice(answer).map_err(|_| {
            io::Error::other(format!("its Python fails: {}", String::from_utf8_lossy(&output.stderr).trim()))
        })
    }
}

/// The path by which the environment's scripts name it, which may lead through symbolic links.
pub(super) fn spelling(prefix: &Path) -> PathBuf {
    let named = fs::read_dir(prefix.join("bin")).into_iter().flatten().flatten().filter_map(|script| {
        let line = BufReader::new(fs::File::open(script.path()).ok()?.take(1024)).lines().next()?.ok()?;
        let named = Path::new(line.strip_prefix("#!")?).parent()?.parent()?;
        (named.is_absolute() && named.canonicalize().ok()? == prefix).then(|| named.to_owned())
    });
    named.min().unwrap_or(prefix.into())
}
