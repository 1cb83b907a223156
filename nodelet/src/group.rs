//! This peer's part in one group: its view, and its nodes in the group's aggregation trees.

use std::collections::BTreeMap;

use covey_core::{
    Moment, PeerKey,
    aggregation::{MAX_SENSORS, Method, Reducer, Summary},
};
use covey_proto::{
    Malformed,
    v1::{self, from_peer, peer_message},
};

use crate::{contacts::Contacts, links::Links, uplink::Uplink};

#[derive(Default)]
pub(crate) struct Group {
    pub contacts: Contacts,
    /// For each aggregation tree: this peer's node in it, and the sensors whose values it aggregates.
    trees: BTreeMap<Method, (Reducer, Vec<String>)>,
}

impl Group {
    pub fn change_view(&mut self, change: v1::ViewChange) -> Result<(), Malformed> {
        self.contacts.apply(change)?;
        self.trees.values_mut().for_each(|(reducer, _)| reducer.handle_view(&self.contacts.view));
        Ok(())
    }

    pub fn set_sensing(&mut self, me: PeerKey, sensing: v1::Sensing) {
        let mut before = std::mem::take(&mut self.trees);
        for v1::Tree { method, sensors } in sensing.trees {
            // A method that only a newer release knows is skipped.
            let Ok(method) = covey_proto::method(method) else { continue };
            let mut reducer =
                before.remove(&method).map_or_else(|| Reducer::new(me, method), |(kept, _)| kept);
            reducer.handle_view(&self.contacts.view);
            self.trees.insert(method, (reducer, sensors));
        }
    }

    pub fn handle_reduction(
        &mut self,
        now: Moment,
        from: PeerKey,
        message: v1::Reduction,
    ) -> Result<(), Malformed> {
        let (method, message) = message.open()?;
        self.trees.entry(method).and_modify(|(reducer, _)| reducer.handle_message(now, from, message));
        Ok(())
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.trees.values().map(|(reducer, _)| reducer.poll_deadline()).min()
    }

    pub fn act(
        &mut self,
        now: Moment,
        name: &str,
        uplink: &mut Uplink,
        links: &Links,
        mut read: impl FnMut(&str) -> Option<f64>,
    ) {
        for (method, (reducer, sensors)) in &mut self.trees {
            let reading = |sensor: &String| {
                Some((sensor.clone(), Summary::of(read(sensor).filter(|it| it.is_finite())?)))
            };
            for (to, message) in
                reducer.poll_messages(now, || sensors.iter().filter_map(reading).take(MAX_SENSORS).collect())
            {
                let reduction = v1::Reduction::new(*method, message);
                match to {
                    Some(peer) => links.send(peer, name.into(), peer_message::Body::Reduction(reduction)),
                    None => uplink.try_send(name, || Some(from_peer::Body::Reduction(reduction))),
                };
            }
        }
    }
}
