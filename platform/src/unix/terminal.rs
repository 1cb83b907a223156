use std::io;

use rustix::{
    stdio::stdin,
    termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr},
};

/// While it lives, keys are read as they are pressed and are not echoed, and escape sequences move the cursor.
pub struct FullScreen(Option<Termios>);

impl FullScreen {
    pub fn enter() -> io::Result<Self> {
        let before = tcgetattr(stdin()).ok();
        if let Some(mut modes) = before.clone() {
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            tcsetattr(stdin(), OptionalActions::Now, &modes)?;
        }
        Ok(Self(before))
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        self.0.as_ref().map(|modes| tcsetattr(stdin(), OptionalActions::Now, modes));
    }
}
