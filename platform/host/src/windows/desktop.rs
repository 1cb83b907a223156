//! Whether somebody uses a session, and keeping the machine awake.
//!
//! A process sees the input of its own session only, and a service has a session that gets none. So
//! `covey presence` runs in each user's session, and tells its idle time to any nodelet that asks.

use std::{
    io::{self, Read},
    os::windows::io::{AsRawHandle, OwnedHandle},
    ptr, slice,
    time::{Duration, Instant},
};

use covey_platform::windows::{
    check, own,
    pipe::{AsyncListener, Pipe},
    security::Descriptor,
    wide,
};
use tokio::io::AsyncWriteExt;
use windows_sys::Win32::{
    System::{
        Console::FreeConsole,
        Power::{PowerCreateRequest, PowerRequestSystemRequired, PowerSetRequest},
        RemoteDesktop::*,
        SystemInformation::{GetTickCount, GetTickCount64},
        Threading::{POWER_REQUEST_CONTEXT_SIMPLE_STRING, REASON_CONTEXT},
        WindowsProgramming::QueryUnbiasedInterruptTime,
    },
    UI::Input::KeyboardAndMouse::{GetLastInputInfo, LASTINPUTINFO},
};

use crate::{
    Probe, Verdict,
    windows_rules::{Session, judge},
};

const ANSWER_TIMEOUT: Duration = Duration::from_millis(100);
/// The two clocks that show a sleep drift apart by less than this otherwise.
const SHORTEST_SLEEP: Duration = Duration::from_secs(2);
/// The system, services, administrators and the session's user.
const MAY_ASK: &str = "D:(A;;GA;;;SY)(A;;GA;;;SU)(A;;GA;;;BA)(A;;GA;;;OW)";

#[derive(Default)]
pub struct Desktops {
    sessions: Probe<io::Result<Vec<Session>>>,
    /// How long the machine had slept since it booted, when that was last asked.
    slept: Option<Duration>,
    woken: Option<Instant>,
    /// The machine stays awake while this is open.
    power_request: Option<io::Result<OwnedHandle>>,
}

impl Desktops {
    pub async fn judge(&mut self, idle_after: Duration) -> Result<Verdict, String> {
        let slept = time_asleep();
        if self.slept.replace(slept).is_some_and(|before| slept >= before + SHORTEST_SLEEP) {
            self.woken = Some(Instant::now());
        }
        let sessions = self.sessions.read(sessions).await.ok_or("it does not answer")?;
        Ok(judge(
            &sessions.map_err(|error| error.to_string())?,
            self.woken.map(|it| it.elapsed()),
            idle_after,
        ))
    }

    pub async fn keep_awake(&mut self, wanted: bool) -> Option<String> {
        self.power_request = wanted.then(|| self.power_request.take().unwrap_or_else(request_power));
        self.power_request.as_ref()?.as_ref().err().map(io::Error::to_string)
    }
}

fn request_power() -> io::Result<OwnedHandle> {
    let mut why = wide("Covey is working");
    let mut context = REASON_CONTEXT { Flags: POWER_REQUEST_CONTEXT_SIMPLE_STRING, ..Default::default() };
    context.Reason.SimpleReasonString = why.as_mut_ptr();
    // SAFETY: the context and its text outlive the call, and the handle is new.
    unsafe {
        let request = own(PowerCreateRequest(&context))?;
        check(PowerSetRequest(request.as_raw_handle(), PowerRequestSystemRequired)).map(|()| request)
    }
}

/// The first clock runs on while the machine sleeps, and the second does not.
fn time_asleep() -> Duration {
    let mut awake = 0;
    // SAFETY: the pointer outlives the call.
    let (all, _) = unsafe { (GetTickCount64(), QueryUnbiasedInterruptTime(&mut awake)) };
    Duration::from_millis(all).saturating_sub(Duration::from_micros(awake / 10))
}

fn sessions() -> io::Result<Vec<Session>> {
    let (mut list, mut count) = (ptr::null_mut(), 0);
    // SAFETY: the call gives a list of so many entries, which is freed once it is read.
    let active = unsafe {
        check(WTSEnumerateSessionsW(WTS_CURRENT_SERVER_HANDLE, 0, 1, &mut list, &mut count))?;
        let all = if count == 0 { &[] } else { slice::from_raw_parts(list, count as usize) };
        let active = Vec::from_iter(all.iter().filter(|it| it.State == WTSActive).map(|it| it.SessionId));
        // A session that this account may not ask about is not listed, which must not count as an empty machine.
        let console = Some(WTSGetActiveConsoleSessionId()).filter(|id| *id != u32::MAX);
        let unlisted = console.filter(|id| all.iter().all(|it| it.SessionId != *id));
        WTSFreeMemory(list.cast());
        Vec::from_iter(active.into_iter().chain(unlisted))
    };
    let own = own_session()?;
    let describe = |id| {
        let idle = if id == own { own_idle_time() } else { ask_idle_time(id) };
        Session { id, is_locked: is_locked(id), idle: idle.map_err(|error| error.to_string()) }
    };
    Ok(active.into_iter().map(describe).collect())
}

/// False where the system does not say.
fn is_locked(session: u32) -> bool {
    let (mut answer, mut bytes) = (ptr::null_mut(), 0);
    // SAFETY: the answer is read only if it has the size of its type, and is freed afterwards.
    unsafe {
        if WTSQuerySessionInformationW(
            WTS_CURRENT_SERVER_HANDLE,
            session,
            WTSSessionInfoEx,
            &mut answer,
            &mut bytes,
        ) == 0
        {
            return false;
        }
        let is_locked = bytes as usize >= size_of::<WTSINFOEXW>()
            && (*answer.cast::<WTSINFOEXW>()).Data.WTSInfoExLevel1.SessionFlags as u32
                == WTS_SESSIONSTATE_LOCK;
        WTSFreeMemory(answer.cast());
        is_locked
    }
}

fn own_session() -> io::Result<u32> {
    let mut session = 0;
    // SAFETY: the pointer outlives the call.
    check(unsafe { ProcessIdToSessionId(std::process::id(), &mut session) }).map(|()| session)
}

fn own_idle_time() -> io::Result<Duration> {
    let mut input = LASTINPUTINFO { cbSize: size_of::<LASTINPUTINFO>() as u32, dwTime: 0 };
    // SAFETY: the pointer outlives the call.
    let now = unsafe { check(GetLastInputInfo(&mut input)).map(|()| GetTickCount()) }?;
    // The clock wraps after 49 days, and an input can be stamped a little after the present.
    Ok(Duration::from_millis((now.wrapping_sub(input.dwTime) as i32).unsigned_abs().into()))
}

fn pipe_name(session: u32) -> String {
    format!(r"\\.\pipe\covey-presence-{session}")
}

fn ask_idle_time(session: u32) -> io::Result<Duration> {
    let mut millis = [0; 8];
    Pipe::open(&pipe_name(session), ANSWER_TIMEOUT)?
        .with_read_timeout(ANSWER_TIMEOUT)
        .read_exact(&mut millis)?;
    Ok(Duration::from_millis(u64::from_be_bytes(millis)))
}

pub async fn report_presence() -> io::Result<()> {
    let mut listener = AsyncListener::bind(pipe_name(own_session()?), Descriptor::parse(MAY_ASK)?)
        .map_err(|error| io::Error::other(format!("another one may be running in this session: {error}")))?;
    // SAFETY: the call takes nothing. It closes the window that Windows opens for a program at logon.
    unsafe { FreeConsole() };
    loop {
        if let (Ok(mut caller), Ok(idle)) = (listener.accept().await, own_idle_time()) {
            caller.write_all(&(idle.as_millis() as u64).to_be_bytes()).await.ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_sessions_helper_tells_its_idle_time_while_it_runs() {
        let ask = || tokio::task::spawn_blocking(|| ask_idle_time(own_session()?));
        assert!(ask().await.unwrap().is_err());
        let (before, _helper) = (own_idle_time().unwrap(), tokio::spawn(report_presence()));
        // On a busy machine, an answer can come too late.
        let idle = loop {
            if let Ok(idle) = ask().await.unwrap() {
                break idle;
            }
        };
        assert!((before..=own_idle_time().unwrap()).contains(&idle));
    }
}
