use std::{io, os::windows::io::AsRawHandle};

use windows_sys::Win32::System::Console::{
    CONSOLE_MODE, ENABLE_ECHO_INPUT, ENABLE_LINE_INPUT, ENABLE_VIRTUAL_TERMINAL_PROCESSING, GetConsoleMode,
    SetConsoleMode,
};

/// The earlier modes of the console's input and output.
pub struct FullScreen([Option<CONSOLE_MODE>; 2]);

/// Returns the earlier mode, if the stream is a console.
fn change(stream: impl AsRawHandle, new: impl FnOnce(CONSOLE_MODE) -> CONSOLE_MODE) -> Option<CONSOLE_MODE> {
    let (console, mut mode) = (stream.as_raw_handle(), 0);
    // SAFETY: the pointer outlives the call, and a handle that is no console is refused.
    unsafe { GetConsoleMode(console, &mut mode) != 0 && SetConsoleMode(console, new(mode)) != 0 }
        .then_some(mode)
}

impl FullScreen {
    pub fn enter() -> io::Result<Self> {
        Ok(Self([
            change(io::stdin(), |mode| mode & !(ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT)),
            change(io::stdout(), |mode| mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING),
        ]))
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        self.0[0].map(|mode| change(io::stdin(), |_| mode));
        self.0[1].map(|mode| change(io::stdout(), |_| mode));
    }
}
