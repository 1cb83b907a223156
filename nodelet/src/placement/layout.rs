//! The plan that this peer follows now, in a form that programs can wait on.

use std::collections::BTreeMap;

use covey_core::isolation::Location;
use covey_proto::v1;
use tokio::sync::watch;

use super::{admission::Admission, check::check};

/// The key is the id of the module or the job.
pub(super) type Places = BTreeMap<String, Place>;

/// Where the plan puts one module, or one job's worker.
#[derive(Clone)]
pub(super) struct Place {
    pub placed: v1::Placed,
    pub location: Location,
    /// Why this peer will not run it there.
    pub refusal: Option<String>,
}

impl Place {
    /// The index of its machine. 0 is the peer itself, and the others are virtual.
    pub fn machine(&self) -> u32 {
        self.location[0]
    }

    pub fn is_module(&self) -> bool {
        self.placed.module.is_some()
    }
}

/// Checks a plan, and returns its name and its places.
///
/// For an unsound plan the name is empty, the modules are refused, and workers get no place, so they wait.
pub(super) fn lay_out(plan: &v1::Plan, admission: &Admission) -> (String, Places) {
    let checked = check(plan, &admission.rules)
        .inspect_err(|why| tracing::warn!("refused the plan {}: {why}", plan.name));
    let place = |(index, placed): (usize, &v1::Placed)| {
        let needs = placed
            .module
            .as_ref()
            .filter(|module| !module.wasi)
            .map(|module| module.needs.clone().unwrap_or_default());
        let (location, refusal) = match &checked {
            Ok(locations) => (locations[index], admission.refusal(needs.as_ref(), locations[index][0])),
            Err(why) if placed.module.is_some() => ([0; 3], Some(format!("the plan is unsound: {why}"))),
            Err(_) => return None,
        };
        Some((placed.id.clone(), Place { placed: placed.clone(), location, refusal }))
    };
    let places = plan.placed.iter().enumerate().filter(|_| !admission.away).filter_map(place).collect();
    (if checked.is_ok() { plan.name.clone() } else { String::new() }, places)
}

#[derive(Clone, Default)]
pub(super) struct Layout(watch::Sender<Places>);

impl Layout {
    pub fn replace(&self, places: Places) {
        self.0.send_replace(places);
    }

    pub fn places(&self) -> watch::Ref<'_, Places> {
        self.0.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<Places> {
        self.0.subscribe()
    }

    pub async fn wait_for_place(&self, id: &str) -> Place {
        let mut places = self.subscribe();
        places.wait_for(|places| places.contains_key(id)).await.expect("this holds the sender")[id].clone()
    }

    /// Returns when the plan moves or drops the program, or when it is newly refused or allowed.
    pub async fn wait_for_move(&self, from: &Place) {
        let is_same = |place: &Place| place.location == from.location && place.refusal == from.refusal;
        self.subscribe().wait_for(|places| !places.get(&from.placed.id).is_some_and(is_same)).await.ok();
    }
}
