//! Conversions of the overlay's messages. Those from the wire check everything.

use bytes::Bytes;
use covey_core::{
    Neighbour, PeerKey, Side, ViewChange,
    aggregation::{self, MAX_SENSORS, Method, Summary},
    cast::{
        self,
        bimodal::{self, MAX_LISTED},
        ordered::Cast,
    },
    segments::Segment,
};

use crate::{
    MAX_NAME_BYTES, Malformed, peer_key,
    v1::{self, peer_message, reduction},
};

/// Room for a payload's framing around the largest message.
const MAX_MULTICAST_BYTES: usize = cast::MAX_BYTES + 64;

impl v1::Member {
    pub fn new(key: PeerKey, address: String, neighbour: Neighbour) -> Self {
        let Neighbour { roles, segment, lead, side } = neighbour;
        let side = side.map(|side| side.index() as u32);
        Self { key: Bytes::from_owner(key.0.0), address, roles, segment: segment.map(|it| it.0), lead, side }
    }
}

impl v1::ViewChange {
    pub fn new(changes: Vec<ViewChange>, address: impl Fn(PeerKey) -> String) -> Self {
        let mut message = Self::default();
        for (key, neighbour) in changes {
            match neighbour {
                Some(neighbour) => message.joined.push(v1::Member::new(key, address(key), neighbour)),
                None => message.left.push(Bytes::from_owner(key.0.0)),
            }
        }
        message
    }

    /// Each change, with the address of a peer that has not left.
    pub fn changes(self) -> Result<Vec<(ViewChange, String)>, Malformed> {
        let left = self.left.into_iter().map(|key| Ok(((peer_key(&key)?, None), String::new())));
        let joined =
            self.joined.into_iter().map(|v1::Member { key, address, roles, segment, lead, side }| {
                let side = side.and_then(|index| Side::new(index as usize));
                Ok((
                    (peer_key(&key)?, Some(Neighbour { roles, segment: segment.map(Segment), lead, side })),
                    address,
                ))
            });
        left.chain(joined).collect()
    }
}

impl From<Cast> for v1::Cast {
    fn from(Cast { origin, sequence, body }: Cast) -> Self {
        Self { origin, sequence, body }
    }
}

impl TryFrom<v1::Cast> for Cast {
    type Error = Malformed;

    fn try_from(v1::Cast { origin, sequence, body }: v1::Cast) -> Result<Self, Malformed> {
        (body.len() <= cast::MAX_BYTES).then_some(Self { origin, sequence, body }).ok_or(Malformed("cast"))
    }
}

impl From<bimodal::Message> for peer_message::Body {
    fn from(message: bimodal::Message) -> Self {
        match message {
            bimodal::Message::Data { id, body } => Self::Multicast(v1::Multicast { id, body }),
            bimodal::Message::Summary(ranges) => {
                Self::Held(v1::Ids { ids: ranges.iter().flat_map(|it| [*it.start(), *it.end()]).collect() })
            }
            bimodal::Message::Solicit(ids) => Self::Solicit(v1::Ids { ids }),
        }
    }
}

impl TryFrom<v1::Multicast> for bimodal::Message {
    type Error = Malformed;

    fn try_from(v1::Multicast { id, body }: v1::Multicast) -> Result<Self, Malformed> {
        (body.len() <= MAX_MULTICAST_BYTES).then_some(Self::Data { id, body }).ok_or(Malformed("multicast"))
    }
}

impl TryFrom<peer_message::Body> for bimodal::Message {
    type Error = Malformed;

    fn try_from(body: peer_message::Body) -> Result<Self, Malformed> {
        match body {
            peer_message::Body::Multicast(data) => data.try_into(),
            peer_message::Body::Held(v1::Ids { ids }) => match ids.as_chunks() {
                (ranges, []) if ranges.len() <= MAX_LISTED => {
                    Ok(Self::Summary(ranges.iter().map(|[first, last]| *first..=*last).collect()))
                }
                _ => Err(Malformed("ranges")),
            },
            peer_message::Body::Solicit(v1::Ids { ids }) if ids.len() <= MAX_LISTED => Ok(Self::Solicit(ids)),
            _ => Err(Malformed("multicast message")),
        }
    }
}

impl From<Method> for v1::Method {
    fn from(method: Method) -> Self {
        match method {
            Method::Id => Self::Id,
            Method::Competition => Self::Competition,
        }
    }
}

pub fn method(number: i32) -> Result<Method, Malformed> {
    Ok(match number.try_into().map_err(|_| Malformed("method"))? {
        v1::Method::Id => Method::Id,
        v1::Method::Competition => Method::Competition,
    })
}

impl v1::Reduction {
    pub fn new(method: Method, message: aggregation::Message) -> Self {
        let summary = |(name, Summary { count, sum, min, max })| (name, v1::Summary { count, sum, min, max });
        let body = match message {
            aggregation::Message::Report(readings) => {
                reduction::Body::Report(v1::Readings { sensors: readings.into_iter().map(summary).collect() })
            }
            aggregation::Message::Withdraw => reduction::Body::Withdraw(v1::Empty {}),
            aggregation::Message::Refuse => reduction::Body::Refuse(v1::Empty {}),
        };
        Self { method: v1::Method::from(method).into(), body: Some(body) }
    }

    pub fn open(self) -> Result<(Method, aggregation::Message), Malformed> {
        let summary = |(name, v1::Summary { count, sum, min, max }): (String, _)| {
            let sound =
                name.len() <= MAX_NAME_BYTES && count > 0 && [sum, min, max].iter().all(|it| it.is_finite());
            sound.then_some((name, Summary { count, sum, min, max })).ok_or(Malformed("summary"))
        };
        let message = match self.body {
            Some(reduction::Body::Report(v1::Readings { sensors })) if sensors.len() <= MAX_SENSORS => {
                aggregation::Message::Report(sensors.into_iter().map(summary).collect::<Result<_, _>>()?)
            }
            Some(reduction::Body::Withdraw(_)) => aggregation::Message::Withdraw,
            Some(reduction::Body::Refuse(_)) => aggregation::Message::Refuse,
            _ => return Err(Malformed("readings")),
        };
        Ok((method(self.method)?, message))
    }
}
