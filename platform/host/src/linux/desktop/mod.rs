//! Whether somebody uses a graphical session.
//!
//! logind knows which sessions are locked, but it knows that one is idle only if the desktop tells it. GNOME does,
//! and KDE, COSMIC and most others do not. So the nodelet also asks their displays how long ago the last input was.

mod desktops;
mod display;
mod logind;
mod wayland;
mod x11;

pub use self::desktops::Desktops;
use self::{
    display::{Display, Watcher},
    logind::{Logind, Session},
};
use crate::Verdict;

/// What a display says: whether it has had input of late, or why it cannot say.
pub(crate) struct Reading {
    pub user: u32,
    pub has_input: Result<bool, String>,
}

/// `sessions` is empty where there is no logind. A remote desktop may have a display and no session.
fn judge(sessions: &[Session], readings: &[Reading]) -> Verdict {
    // Input counts on any display, since one user can have a locked session and a remote desktop besides.
    let mut verdict =
        Verdict { is_in_use: readings.iter().any(|it| it.has_input == Ok(true)), trouble: None };
    for session in sessions.iter().filter(|session| session.is_open) {
        let own = || readings.iter().filter(|it| it.user == session.user).map(|it| &it.has_input);
        if session.reports_idleness {
            // Such a desktop also knows of a film that is playing, which its display does not.
            verdict.is_in_use = true;
        } else if !own().any(Result::is_ok) {
            let why = own().find_map(|it| it.as_ref().err()).map_or("it was not found", String::as_str);
            verdict.is_in_use = true;
            verdict.trouble = Some(format!(
                "the desktop of user {} has never told logind that it is idle, and its display cannot be asked \
                 ({why}), so it counts as in use while it is unlocked",
                session.user
            ));
        }
    }
    for reading in readings.iter().filter(|it| sessions.iter().all(|session| session.user != it.user)) {
        if let Err(why) = &reading.has_input {
            verdict.trouble = Some(format!("the display of user {} cannot be asked ({why})", reading.user));
        }
    }
    verdict
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_display_decides_for_a_desktop_that_does_not_tell_logind() {
        let session = |is_open, reports_idleness| Some(Session { user: 7, is_open, reports_idleness });
        let (kde, gnome, locked) = (session(true, false), session(true, true), session(false, false));
        let (busy, idle, mute) = (Some(Ok(true)), Some(Ok(false)), Some(Err(String::new())));
        for (session, has_input, expected) in [
            (kde, &busy, (true, false)),
            (kde, &idle, (false, false)),
            (kde, &mute, (true, true)),
            (kde, &None, (true, true)),
            (gnome, &idle, (true, false)),
            (gnome, &mute, (true, false)),
            (locked, &busy, (true, false)),
            (locked, &idle, (false, false)),
            (locked, &mute, (false, false)),
            (None, &busy, (true, false)),
            (None, &mute, (false, true)),
        ] {
            let reading = has_input.clone().map(|has_input| Reading { user: 7, has_input });
            let verdict = judge(session.as_slice(), reading.as_slice());
            assert_eq!((verdict.is_in_use, verdict.trouble.is_some()), expected, "{session:?} {has_input:?}");
        }
    }
}
