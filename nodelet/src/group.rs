//! This peer's part in one group: its view, its nodes in the group's aggregation trees, and its matchmaking.

use std::collections::BTreeMap;

use covey_core::{
    Moment, PeerKey,
    aggregation::{MAX_SENSORS, Method, Reducer, Summary},
};
use covey_proto::{
    Malformed,
    v1::{self, from_peer, peer_message, to_peer},
};

use crate::{contacts::Contacts, links::Links, matchmaking::Matchmaking, uplink::Uplink};

#[derive(Default)]
pub(crate) struct Group {
    pub contacts: Contacts,
    /// For each aggregation tree: this peer's node in it, and the sensors whose values it aggregates.
    trees: BTreeMap<Method, (Reducer, Vec<String>)>,
    pub matchmaking: Option<Matchmaking>,
}

impl Group {
    pub fn handle_hub(&mut self, me: PeerKey, body: to_peer::Body) -> Result<(), Malformed> {
        match (body, &mut self.matchmaking) {
            (to_peer::Body::View(change), _) => self.change_view(change)?,
            (to_peer::Body::Sensing(sensing), _) => self.set_sensing(me, sensing),
            (to_peer::Body::Matchmaking(size), matchmaking) => {
                let matchmaking = matchmaking.get_or_insert_with(|| Matchmaking::new(me));
                matchmaking.size = size.into();
                matchmaking.matcher.handle_view(&self.contacts.view);
            }
            (to_peer::Body::NoMatchmaking(_), matchmaking) => *matchmaking = None,
            (to_peer::Body::Push(push), Some(matchmaking)) => matchmaking.pushes.push((*push).try_into()?),
            _ => {}
        }
        Ok(())
    }

    pub fn handle_peer(
        &mut self,
        now: Moment,
        from: PeerKey,
        body: peer_message::Body,
    ) -> Result<(), Malformed> {
        match (body, self.matchmaking.as_mut().filter(|it| it.matcher.is_neighbour(from))) {
            (peer_message::Body::Reduction(reduction), _) => {
                let (method, message) = reduction.open()?;
                self.trees
                    .entry(method)
                    .and_modify(|(reducer, _)| reducer.handle_message(now, from, message));
            }
            (peer_message::Body::Load(load), Some(matchmaking)) => {
                matchmaking.matcher.handle_load(from, load.try_into()?)
            }
            (peer_message::Body::Push(push), Some(matchmaking)) => matchmaking.pushes.push(push.try_into()?),
            _ => {}
        }
        Ok(())
    }

    fn change_view(&mut self, change: v1::ViewChange) -> Result<(), Malformed> {
        self.contacts.apply(change)?;
        self.trees.values_mut().for_each(|(reducer, _)| reducer.handle_view(&self.contacts.view));
        self.matchmaking.iter_mut().for_each(|it| it.matcher.handle_view(&self.contacts.view));
        Ok(())
    }

    fn set_sensing(&mut self, me: PeerKey, sensing: v1::Sensing) {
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

    pub fn deadline(&self) -> Option<Moment> {
        let trees = self.trees.values().map(|(reducer, _)| reducer.poll_deadline());
        trees.chain(self.matchmaking.as_ref().map(|it| it.matcher.poll_deadline())).min()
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
