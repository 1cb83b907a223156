//! systemd-logind: whether somebody uses a graphical session, and keeping the machine awake.

use std::collections::HashMap;

use zbus::{
    Connection, Result,
    zvariant::{OwnedFd, OwnedObjectPath, OwnedValue},
};

const NAME: Option<&str> = Some("org.freedesktop.login1");
const PATH: &str = "/org/freedesktop/login1";
const MANAGER: Option<&str> = Some("org.freedesktop.login1.Manager");
const SESSION: &str = "org.freedesktop.login1.Session";

#[derive(Clone)]
pub(crate) struct Logind(Connection);

impl Logind {
    pub async fn connect() -> Result<Self> {
        Connection::system().await.map(Self)
    }

    /// Sessions on a terminal are left out, since logind takes half an hour to call those idle.
    pub async fn is_in_use(&self) -> Result<bool> {
        let sessions: Vec<(String, u32, String, String, OwnedObjectPath)> =
            self.0.call_method(NAME, PATH, MANAGER, "ListSessions", &()).await?.body().deserialize()?;
        for (.., path) in sessions.into_iter().filter(|(_, _, _, seat, _)| !seat.is_empty()) {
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
            let is_desktop = ["x11", "wayland", "mir"].contains(&text("Type")) && text("Class") == "user";
            if is_desktop && holds("Active") && !holds("IdleHint") && !holds("LockedHint") {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The machine stays awake until the descriptor is closed.
    pub async fn keep_awake(&self) -> Result<std::os::fd::OwnedFd> {
        let request = ("idle:sleep", "Covey", "It is working, and its config has keepAwake", "block");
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
            vec![("2", 1000, "owner", "seat0", ONLY.try_into().unwrap())]
        }
    }

    struct Session(&'static str, bool);

    #[interface(name = "org.freedesktop.login1.Session")]
    impl Session {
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

    #[tokio::test]
    async fn only_a_graphical_session_that_is_not_idle_is_in_use() -> Result<()> {
        for (session, in_use) in [
            (Session("wayland", false), true),
            (Session("wayland", true), false),
            (Session("tty", false), false),
        ] {
            let (near, far) = UnixStream::pair()?;
            let server = Builder::async_io_unix_stream(far)
                .server(Guid::generate())?
                .p2p()
                .serve_at(PATH, Manager)?
                .serve_at(ONLY, session)?;
            let (_server, client) =
                tokio::try_join!(server.build(), Builder::async_io_unix_stream(near).p2p().build())?;
            assert_eq!(Logind(client).is_in_use().await?, in_use);
        }
        Ok(())
    }
}
