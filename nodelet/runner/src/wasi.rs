//! Programs that are WebAssembly. They run inside this worker, each on the thread of its attempt.

use std::{
    io::{self, Read, Write},
    process,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::Duration,
};

use bytes::Bytes;
use covey_platform::{
    attempts::Ending,
    process::{fail_oversized_writes, raise_file_limit, thread_cpu_time},
};
use covey_proto::v1::{self, reply, task_call, to_worker};
use covey_sdk::{split::instances::Answerer, wire};
use covey_wasi::{Compiler, Exit, Printer, Program, Setting};
use prost::Message;

use crate::{
    Step,
    calls::Calls,
    gather::Stream,
    handle::{AttemptHandle, Stop},
    host::Host,
    lock,
    watch::{Clock, Ended},
};

const MAX_COMPILE_SECONDS: u32 = 900;
/// The exit codes of a native program that was aborted, and of one that was killed.
const TRAPPED: i32 = 134;
const KILLED: i32 = 137;

/// Takes the compiled code from the nodelet's cache, or compiles it and puts it there.
/// The inner error is the program's own fault, and so fails each task.
pub(crate) fn load(host: &Host, code: &v1::Data) -> io::Result<Result<Program, String>> {
    // One task must not end the others, which share this process.
    raise_file_limit();
    fail_oversized_writes();
    let compiler = Compiler::new()?;
    let key = compiler.cache_key(code.fingerprint());
    if let Ok(program) = host.load_compiled(key).and_then(|compiled| compiler.load(&compiled)) {
        return Ok(Ok(program));
    }
    let compiled = compile_in_time(compiler, host.load(code)?)
        .map_err(|error| format!("cannot run the program: {error}"));
    // Without room in the cache, it is only compiled again the next time.
    Ok(compiled.map(|(program, compiled)| (host.store_compiled(key, &compiled).ok(), program).1))
}

/// A compilation that is given up goes on until the worker ends, which it does once its tasks have failed.
fn compile_in_time(compiler: Compiler, file: Bytes) -> io::Result<(Program, Vec<u8>)> {
    let (sender, compiled) = mpsc::channel();
    thread::Builder::new().stack_size(8 << 20).spawn(move || sender.send(compiler.compile(&file)).ok())?;
    // Counting the waits leaves out the time for which the owner has frozen the worker.
    (0..MAX_COMPILE_SECONDS).find_map(|_| compiled.recv_timeout(Duration::from_secs(1)).ok()).unwrap_or_else(
        || {
            Err(io::Error::other(format!(
                "compiling it takes longer than the limit of {MAX_COMPILE_SECONDS} s"
            )))
        },
    )
}

struct AttemptHost<'a, 'b> {
    handle: &'a AttemptHandle,
    clock: Mutex<Clock>,
    calls: Option<&'a Calls<'b>>,
}

/// A program cannot be sent a signal, so a warning ends it too.
fn may_go_on(clock: &Mutex<Clock>, handle: &AttemptHandle) -> bool {
    lock(clock).check(handle);
    handle.reason().is_none()
}

impl AttemptHost<'_, '_> {
    fn answer(&mut self, request: Vec<u8>) -> Option<v1::Reply> {
        Some(self.calls?.answer(Ok(request), &|| may_go_on(&self.clock, self.handle)))
    }
}

impl covey_wasi::Host for AttemptHost<'_, '_> {
    fn call(&mut self, request: Vec<u8>) -> io::Result<Vec<u8>> {
        Ok(self.answer(request).ok_or(io::ErrorKind::Unsupported)?.encode_to_vec())
    }

    fn checkpoint(&mut self) -> bool {
        let call = v1::TaskCall {
            body: Some(task_call::Body::Checkpoint(Default::default())),
            ..Default::default()
        };
        matches!(self.answer(call.encode_to_vec()), Some(v1::Reply { body: Some(reply::Body::Saving(_)) }))
    }

    fn may_go_on(&mut self, memory: u64) -> bool {
        self.handle.set_own_memory(memory);
        may_go_on(&self.clock, self.handle)
    }
}

/// Fails only if the program cannot be started.
pub(crate) fn run_attempt(
    step: &Step,
    program: &Program,
    setting: Setting,
    handle: &Arc<AttemptHandle>,
    calls: Option<&Calls>,
) -> io::Result<Ended> {
    let streams = Arc::<Mutex<[Stream; 2]>>::default();
    let printer: Printer = {
        let (streams, handle, scratch) = (streams.clone(), handle.clone(), step.scratch.clone());
        Arc::new(move |stream, data| {
            handle.print(stream, data);
            let kept = lock(&streams)[stream].push(data, &scratch);
            kept.inspect_err(|error| handle.stop(Stop::Failed(error.to_string())))
        })
    };
    let (cpu_before, mut host) =
        (thread_cpu_time(), AttemptHost { handle, clock: Clock::start(step).into(), calls });
    let covey_wasi::Ending { exit, peak_memory } = program.run(setting, printer, &mut host)?;
    let (code, killer) = match exit {
        Exit::Code(code) => (code, None),
        Exit::Trap(why) => (TRAPPED, Some(format!("a trap ({})", why.trim_start_matches("wasm trap: ")))),
        Exit::OverMemoryLimit | Exit::Stopped => (KILLED, None),
    };
    let (mut clock, streams) = (lock(&host.clock), std::mem::take(&mut *lock(&streams)));
    clock.advance(handle);
    let ending = Ending { code, killer, cpu: thread_cpu_time().saturating_sub(cpu_before), peak_memory };
    Ok(Ended { ending, peak_floor: 0, stop: handle.reason(), wall: clock.wall, streams })
}

struct Relay<'a>(Answerer<'a>);

impl covey_wasi::Host for Relay<'_> {
    fn call(&mut self, request: Vec<u8>) -> io::Result<Vec<u8>> {
        (self.0)(&request)
    }
}

/// Runs a program whose output goes to this process's standard error, and returns its exit code.
pub(crate) fn run_plainly(
    program: &Program,
    setting: Setting,
    streams: &'static [usize],
    answerer: Answerer,
) -> io::Result<i32> {
    let printer: Printer =
        Arc::new(
            |stream, data| if streams.contains(&stream) { io::stderr().write_all(data) } else { Ok(()) },
        );
    match program.run(setting, printer, &mut Relay(answerer))?.exit {
        Exit::Code(code) => Ok(code),
        Exit::Trap(why) => Err(io::Error::other(why)),
        Exit::OverMemoryLimit | Exit::Stopped => Ok(KILLED),
    }
}

/// Is a `Module` whose code is WebAssembly, and then ends the process. The host on standard input sends the module's
/// `Needs` as the parameters, and its code as the input. The nodelet holds this whole process to the module's caps.
pub fn serve_module() -> ! {
    let run = |(mut incoming, _): (wire::Incoming, wire::Outgoing)| {
        let Some(to_worker::Body::Open(open)) = incoming.receive()? else { return Err(wire::unexpected()) };
        let (needs, mut code) = (v1::Needs::decode(open.params)?, Vec::new());
        incoming.read_to_end(&mut code)?;
        let (program, _) = Compiler::new()?.compile(&std::mem::take(&mut code))?;
        let own = [("HOME", "/"), ("PWD", "/"), ("TMPDIR", "/tmp")]
            .map(|(name, value)| (name.into(), value.into()));
        let setting = Setting {
            args: ["module".into()].into_iter().chain(needs.args).collect(),
            env: std::collections::BTreeMap::from_iter(own.into_iter().chain(needs.env))
                .into_iter()
                .collect(),
            folders: vec![(std::env::current_dir()?, "/"), (std::env::temp_dir(), "/tmp")],
            ..Setting::default()
        };
        run_plainly(&program, setting, &[0, 1], &mut |_| Err(io::ErrorKind::Unsupported.into()))
    };
    process::exit(wire::connect().and_then(run).unwrap_or_else(|error| {
        eprintln!("{error}");
        1
    }))
}
