//! Having a Wayland compositor say when its user goes idle, and when they are back.

use std::{error::Error, os::unix::net::UnixStream, time::Duration};

use wayland_client::{
    Connection, Dispatch, QueueHandle, delegate_noop,
    globals::{GlobalListContents, registry_queue_init},
    protocol::{wl_registry::WlRegistry, wl_seat::WlSeat},
};
use wayland_protocols::ext::idle_notify::v1::client::{
    ext_idle_notification_v1::{self as notification, ExtIdleNotificationV1},
    ext_idle_notifier_v1::ExtIdleNotifierV1,
};
use wayland_protocols_plasma::idle::client::{
    org_kde_kwin_idle::OrgKdeKwinIdle,
    org_kde_kwin_idle_timeout::{self as kde_timeout, OrgKdeKwinIdleTimeout},
};

struct Seat {
    has_input: bool,
}

/// Tells `report` whether there has been input within `idle_after`, until that returns false.
///
/// A compositor does not say how long its user was idle before it was asked, so at first there has been input.
pub(super) fn watch(
    stream: UnixStream,
    idle_after: Duration,
    report: impl Fn(bool) -> bool,
) -> Result<(), Box<dyn Error>> {
    let (globals, mut queue) = registry_queue_init::<Seat>(&Connection::from_socket(stream)?)?;
    let (handle, millis) = (queue.handle(), u32::try_from(idle_after.as_millis()).unwrap_or(u32::MAX));
    let seat: WlSeat = globals.bind(&handle, 1..=1, ()).map_err(|_| "the compositor has no seat")?;
    if let Ok(notifier) = globals.bind::<ExtIdleNotifierV1, _, _>(&handle, 1..=1, ()) {
        notifier.get_idle_notification(millis, &seat, &handle, ());
    } else {
        // Before Plasma 5.27 and sway 1.8 there was only KDE's protocol.
        let idle: OrgKdeKwinIdle =
            globals.bind(&handle, 1..=1, ()).map_err(|_| "the compositor has no idle protocol")?;
        idle.get_idle_timeout(&seat, millis, &handle, ());
    }
    let mut state = Seat { has_input: true };
    while report(state.has_input) {
        queue.blocking_dispatch(&mut state)?;
    }
    Ok(())
}

impl Dispatch<ExtIdleNotificationV1, ()> for Seat {
    fn event(
        seat: &mut Self,
        _: &ExtIdleNotificationV1,
        event: notification::Event,
        (): &(),
        _: &Connection,
        _: &QueueHandle<Self>,
    ) {
        seat.has_input = !matches!(event, notification::Event::Idled);
    }
}

impl Dispatch<OrgKdeKwinIdleTimeout, ()> for Seat {
    fn event(
        seat: &mut Self,
        _: &OrgKdeKwinIdleTimeout,
        event: kde_timeout::Event,
        (): &(),
        _: &Connection,
        _: &QueueHandle<Self>,
    ) {
        seat.has_input = !matches!(event, kde_timeout::Event::Idle);
    }
}

impl Dispatch<WlRegistry, GlobalListContents> for Seat {
    fn event(
        _: &mut Self,
        _: &WlRegistry,
        _: wayland_client::protocol::wl_registry::Event,
        _: &GlobalListContents,
        _: &Connection,
        _: &QueueHandle<Self>,
    ) {
    }
}

delegate_noop!(Seat: ignore WlSeat);
delegate_noop!(Seat: ExtIdleNotifierV1);
delegate_noop!(Seat: OrgKdeKwinIdle);
