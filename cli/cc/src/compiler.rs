//! Running the C compiler around the translation.

use std::{
    ffi::{OsStr, OsString},
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use crate::{
    Refusal, pragma,
    program::{Translation, translate},
    wire::{MAX_BUFFER_BYTES, VERSION},
};

const RUNTIME: [(&str, &str); 4] = [
    ("prelude.h", include_str!("../runtime/prelude.h")),
    ("layout.h", include_str!("../runtime/layout.h")),
    ("task.c", include_str!("../runtime/task.c")),
    ("program.c", include_str!("../runtime/program.c")),
];
/// The parser recurses for each operator of a long expression. Only the stack that it uses costs memory.
const STACK_BYTES: usize = 1 << 30;
/// Flags whose value is the next word.
const WITH_VALUE: [&str; 12] =
    ["-o", "-I", "-D", "-U", "-L", "-l", "-include", "-isystem", "-iquote", "-idirafter", "-Xlinker", "-x"];
/// The starts of the flags that mean the same for WebAssembly.
const PORTABLE: [&str; 8] = ["-I", "-D", "-U", "-O", "-std=", "-f", "-include", "-iquote"];

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("give at least one file that ends in .c")]
    NoSource,
    #[error("covey cc builds a whole program, so it takes no {0}: give it all of the C files at once")]
    Partial(String),
    #[error("cannot run the C compiler {0:?}: {1}")]
    NoCompiler(String, io::Error),
    /// It has said why.
    #[error("the C compiler failed")]
    Compiler,
    #[error("{0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("cannot write to the scratch folder; TMPDIR chooses another: {0}")]
    Scratch(#[from] io::Error),
}

pub struct Build {
    /// As for `cc`.
    pub words: Vec<OsString>,
    /// Each compiler is a command with its first arguments, which spaces separate.
    pub compiler: String,
    /// If it is set, tasks run a build for WASI that the program carries.
    pub wasi_compiler: Option<String>,
    /// The `covey` that the program tries first.
    pub covey: PathBuf,
}

/// A flag with its value, or a file.
type Item<'a> = &'a [OsString];

fn starts(item: Item, start: &str) -> bool {
    item[0].as_encoded_bytes().starts_with(start.as_bytes())
}

fn is_source(item: Item) -> bool {
    !starts(item, "-") && Path::new(&item[0]).extension() == Some("c".as_ref())
}

fn is_for_linking(item: Item) -> bool {
    !starts(item, "-")
        || ["-o", "-l", "-L", "-Wl,", "-Xlinker", "-static"].iter().any(|start| starts(item, start))
}

/// As the content of a C string.
fn escaped(path: &OsStr) -> String {
    let escape = |byte: &u8| {
        if b"\"\\\n".contains(byte) || !byte.is_ascii() {
            format!("\\{byte:03o}")
        } else {
            char::from(*byte).into()
        }
    };
    path.as_encoded_bytes().iter().map(escape).collect()
}

struct Compiler<'a> {
    command: &'a str,
    /// Those for compiling.
    flags: Vec<&'a OsString>,
    folder: PathBuf,
}

impl Compiler<'_> {
    fn run(&self, add: impl FnOnce(&mut Command) -> &mut Command) -> Result<Vec<u8>, BuildError> {
        let mut words = self.command.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        let output = add(command.args(words)).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
        let output = output.map_err(|error| BuildError::NoCompiler(self.command.into(), error))?;
        output.status.success().then_some(output.stdout).ok_or(BuildError::Compiler)
    }

    /// Returns an object file for each source, and writes the runtime's files beside them.
    fn compile(&self, sources: &[&Path]) -> Result<Vec<PathBuf>, BuildError> {
        fs::create_dir(&self.folder)?;
        let preprocessed =
            sources.iter().map(|source| self.preprocess(source)).collect::<Result<Vec<_>, _>>()?;
        let translating =
            thread::Builder::new().stack_size(STACK_BYTES).spawn(move || translate(&preprocessed))?;
        let Translation { files, sites } =
            translating.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        fs::write(self.folder.join("sites.h"), sites)?;
        RUNTIME.iter().try_for_each(|(name, text)| fs::write(self.folder.join(name), text))?;
        let compile = |(number, text): (usize, Vec<u8>)| {
            let [source, object] = ["i", "o"].map(|kind| self.folder.join(format!("{number}.{kind}")));
            fs::write(&source, text)?;
            self.run(|it| it.args(&self.flags).args(["-w", "-c", "-o"]).arg(&object).arg(source))
                .map(|_| object)
        };
        files.into_iter().enumerate().map(compile).collect()
    }

    fn preprocess(&self, source: &Path) -> Result<Vec<u8>, BuildError> {
        let text = fs::read(source).map_err(|error| BuildError::Unreadable(source.into(), error))?;
        let (copy, name) =
            (self.folder.join("marked.c"), format!("#line 1 \"{}\"\n", escaped(source.as_os_str())));
        fs::write(
            &copy,
            [name.as_bytes(), &pragma::mark(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text))]
                .concat(),
        )?;
        let beside = Path::new(".").join(source.parent().unwrap_or(source));
        self.run(|it| it.arg("-iquote").arg(beside).args(&self.flags).args(["-w", "-E"]).arg(copy))
    }

    fn compile_runtime(&self, name: &str) -> Result<PathBuf, BuildError> {
        let (source, object) = (self.folder.join(name), self.folder.join(name).with_extension("o"));
        self.run(|it| it.args(["-O2", "-fPIC", "-c", "-o"]).arg(&object).arg(source)).map(|_| object)
    }
}

impl Build {
    pub fn run(&self) -> Result<(), BuildError> {
        let (mut items, mut rest) = (Vec::<Item>::new(), &self.words[..]);
        while let Some(first) = rest.first() {
            if ["-c", "-S", "-E", "-shared"].iter().any(|flag| first == flag) {
                return Err(BuildError::Partial(first.to_string_lossy().into()));
            }
            let length = if WITH_VALUE.iter().any(|flag| first == flag) { rest.len().min(2) } else { 1 };
            items.extend(rest.split_off(..length));
        }
        let sources =
            Vec::from_iter(items.iter().filter(|item| is_source(item)).map(|item| Path::new(&item[0])));
        if sources.is_empty() {
            return Err(BuildError::NoSource);
        }
        let scratch = tempfile::tempdir()?;
        let other_main = "-Dmain=__covey_main".into();
        let flags = items.iter().filter(|item| !is_for_linking(item));
        let native = Compiler {
            command: &self.compiler,
            flags: flags.clone().copied().flatten().collect(),
            folder: scratch.path().join("native"),
        };
        // Errors and warnings are about the user's own text, and not about its translation.
        native.run(|it| {
            it.args(&native.flags).args(["-Wno-unknown-pragmas", "-fsyntax-only"]).args(&sources)
        })?;
        let mut objects = native.compile(&sources)?;

        let covey = escaped(self.covey.as_os_str());
        let mut settings = format!(
            "#define PROTOCOL \"{VERSION}\"\n#define COVEY \"{covey}\"\n#define MAX_BUFFER_BYTES {MAX_BUFFER_BYTES}ULL\n"
        );
        if let Some(command) = &self.wasi_compiler {
            let flags =
                flags.filter(|item| PORTABLE.iter().any(|start| starts(item, start))).copied().flatten();
            let wasi = Compiler {
                command,
                flags: flags.chain([&other_main]).collect(),
                folder: scratch.path().join("wasi"),
            };
            let (objects, module) = (wasi.compile(&sources)?, wasi.folder.join("tasks.wasm"));
            let task = wasi.compile_runtime("task.c")?;
            wasi.run(|it| {
                it.args(objects).arg(task).args(["-lm", "-s", "-Wl,-z,stack-size=8388608", "-o"]).arg(&module)
            })?;
            // The name is a string of the assembler's inside a string of C's.
            settings += &format!("#define MODULE \"{}\"\n", escaped(escaped(module.as_os_str()).as_ref()));
        }
        fs::write(native.folder.join("settings.h"), settings)?;
        objects.extend([native.compile_runtime("task.c")?, native.compile_runtime("program.c")?]);
        let others = items.iter().filter(|item| !is_source(item)).copied().flatten();
        native.run(|it| it.args(objects).args(others).arg("-pthread")).map(drop)
    }
}
