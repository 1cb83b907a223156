//! systemd-logind: the graphical sessions, and keeping the machine awake.

use std::collections::HashMap;

use zbus::{
    Connection, Result,
    zvariant::{OwnedFd, OwnedObjectPath, OwnedValue},
};

const NAME: Option<&str> = Some("org.freedesktop.login1");
const PATH: &str = "/org/freedesktop/login1";
const MANAGER: Option<&str> = Some("org.freedesktop.login1.Manager");
const SESSION: &str = "org.freedesktop.login1.Session";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Session {
    pub user: u32,
    /// It is a user's and not a login screen's, is in the foreground, and is neither locked nor known to be idle.
    pub is_open: bool,
    /// Its desktop has told logind at some time that it was idle.
    pub reports_idleness: bool,
}

#[derive(Clone)]
pub(crate) struct Logind(Connection);

impl Logind {
    pub async fn connect() -> Result<Self> {
        Connection::system().await.map(Self)
    }

    /// The graphical sessions, with those that have no seat, as a remote desktop has none. Sessions on a terminal are
    /// left out, since logind takes half an hour to call those idle.
    pub async fn sessions(&self) -> Result<Vec<Session>> {
        let sessions: Vec<(String, u32, String, String, OwnedObjectPath)> =
            self.0.call_method(NAME, PATH, MANAGER, "ListSessions", &()).await?.body().deserialize()?;
        let mut graphical = Vec::new();
        for (_, user, .., path) in sessions {
            // The session may have ended since it was listed.
            let Ok(reply) = self
                .0
                .call_method(NAME, path, Some("org.freedesktop.DBus.Properties"), "GetAll", &SESSION)
                .await
            else {
                continue;
            };
            let properties: HashMap<String, OwnedValue> = reply.body().deserialize()?;
            let text = |name| {
                properties.get(name).and_then(|value| value.downcast_ref::<&str>().ok()).unwrap_or_default()
            };
            let holds = |name| properties.get(name).and_then(|value| value.downcast_ref().ok()) == Some(true);
            let idle_since =
                properties.get("IdleSinceHint").and_then(|value| value.downcast_ref::<u64>().ok());
            graphical.extend(["x11", "wayland", "mir"].contains(&text("Type")).then(|| Session {
                user,
                is_open: text("Class") == "user"
                    && holds("Active")
                    && !holds("IdleHint")
                    && !holds("LockedHint"),
                reports_idleness: idle_since.is_some_and(|since| since > 0),
            }));
        }
        Ok(graphical)
    }

    /// Returns the locks that keep the machine awake until they are closed, and why one was refused.
    ///
    /// polkit gives the lock on idle sleep to anybody, but that on all sleep only to root and to a user who is logged
    /// in. Asked for together, both would be refused.
    pub async fn keep_awake(&self) -> Result<(Vec<std::os::fd::OwnedFd>, Option<String>)> {
        let idle = self.inhibit("idle").await?;
        Ok(match self.inhibit("sleep").await {
            Ok(sleep) => (vec![idle, sleep], None),
            Err(why) => {
                let fix =
                    "allow org.freedesktop.login1.inhibit-block-sleep in polkit, or run the service as root";
                (
                    vec![idle],
                    Some(format!("logind will not put it to sleep, but a login screen may ({why}); {fix}")),
                )
            }
        })
    }

    async fn inhibit(&self, what: &str) -> Result<std::os::fd::OwnedFd> {
        let request = (what, "Covey", "It is working, and its config has keepAwake", "block");
        Ok(self
            .0
            .call_method(NAME, PATH, MANAGER, "Inhibit", &request)
            .await?
            .body()
            .deserialize::<OwnedFd>()?
            .into())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use zbus::{Guid, connection::Builder, interface};

    use super::*;

    const ONLY: &str = "/org/freedesktop/login1/session/_32";

    struct Manager;

    #[interface(name = "org.freedesktop.login1.Manager")]
    impl Manager {
        fn list_sessions(&self) -> Vec<(&str, u32, &str, &str, OwnedObjectPath)> {
            vec![("2", 1000, "owner", "", ONLY.try_into().unwrap())]
        }

        /// As polkit decides for a user who has logged out.
        fn inhibit(&self, what: &str, _who: &str, _why: &str, _mode: &str) -> zbus::fdo::Result<OwnedFd> {
            match what {
                "idle" => Ok(std::os::fd::OwnedFd::from(tempfile::tempfile().unwrap()).into()),
                _ => Err(zbus::fdo::Error::AccessDenied("Permission denied".into())),
            }
        }
    }

    struct Served(&'static str, bool);

    #[interface(name = "org.freedesktop.login1.Session")]
    impl Served {
        #[zbus(property, name = "Type")]
        fn kind(&self) -> &str {
            self.0
        }

        #[zbus(property)]
        fn class(&self) -> &str {
            "user"
        }

        #[zbus(property)]
        fn active(&self) -> bool {
            true
        }

        #[zbus(property)]
        fn idle_hint(&self) -> bool {
            self.1
        }
    }

    async fn serve(session: Served) -> Result<(Connection, Logind)> {
        let (near, far) = UnixStream::pair()?;
        let server = Builder::async_io_unix_stream(far)
            .server(Guid::generate())?
            .p2p()
            .serve_at(PATH, Manager)?
            .serve_at(ONLY, session)?;
        let (server, client) =
            tokio::try_join!(server.build(), Builder::async_io_unix_stream(near).p2p().build())?;
        Ok((server, Logind(client)))
    }

    #[tokio::test]
    async fn a_user_who_has_logged_out_keeps_the_idle_lock_and_is_told_the_rest() -> Result<()> {
        let (_server, logind) = serve(Served("tty", false)).await?;
        let (locks, refusal) = logind.keep_awake().await?;
        assert!(locks.len() == 1 && refusal.is_some_and(|why| why.contains("inhibit-block-sleep")));
        Ok(())
    }

    #[tokio::test]
    async fn a_graphical_session_is_open_until_it_is_idle_even_without_a_seat() -> Result<()> {
        for (session, is_open) in [
            (Served("wayland", false), Some(true)),
            (Served("wayland", true), Some(false)),
            (Served("tty", false), None),
        ] {
            let (_server, logind) = serve(session).await?;
            assert_eq!(logind.sessions().await?.pop().map(|it| it.is_open), is_open);
        }
        Ok(())
    }
}
