//! One end of a redirected session: sealed messages in order, each kept until the other end has confirmed it.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use covey_core::{Moment, PeerKey};
use covey_proto::v1::{self, Packet, PacketKind};
use prost::Message;

use crate::keys::Key;

/// How long a receipt waits for a message that it can travel in.
const RECEIPT_DELAY: Duration = Duration::from_secs(1);
/// Messages that want no receipt get one after so many, or so many bytes, which lets their sender forget them.
const RECEIPT_AFTER: (usize, usize) = (64, 256 << 10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Hub,
    Peer,
}

pub(crate) enum Incoming {
    Message(Bytes),
    /// It has this number.
    Resume(u64),
    /// It `answers` the resume of that number, or none with 0. It may show that messages before it are missing.
    Receipt {
        answers: u64,
        shows_gap: bool,
    },
    Repeat,
    /// An earlier message is missing.
    Gap,
    Forgery,
}

/// What a forwarder or the hub says about a session, without a seal.
pub(crate) fn notice(kind: PacketKind, peer: PeerKey, session: u64) -> Packet {
    Packet { peer: Bytes::copy_from_slice(&peer.0.0), session, kind: kind.into(), ..Packet::default() }
}

fn nonce(is_from_hub: bool, kind: PacketKind, number: u64) -> [u8; 12] {
    let mut nonce = [is_from_hub.into(), kind as u8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    nonce[4..].copy_from_slice(&number.to_le_bytes());
    nonce
}

pub(crate) struct Channel {
    pub peer: PeerKey,
    pub session: u64,
    key: Key,
    end: End,
    sent: u64,
    pub unconfirmed: VecDeque<Packet>,
    pub unconfirmed_bytes: usize,
    /// The last message that wants a receipt, and since when nothing was confirmed. `None` once it has one.
    awaited: Option<(u64, Moment)>,
    received: u64,
    /// The messages and bytes that have come since the other end was last told `received`.
    untold: (usize, usize),
    receipt_due: Option<Moment>,
    /// The numbers of the last resume or receipt that was sent, and received.
    controls: [u64; 2],
}

impl Channel {
    pub fn new(end: End, peer: PeerKey, session: u64, key: Key) -> Self {
        let (sent, unconfirmed, unconfirmed_bytes, awaited, received, untold, receipt_due, controls) =
            Default::default();
        Self {
            peer,
            session,
            key,
            end,
            sent,
            unconfirmed,
            unconfirmed_bytes,
            awaited,
            received,
            untold,
            receipt_due,
            controls,
        }
    }

    pub fn send(&mut self, now: Moment, message: &impl Message, wants_receipt: bool) -> Packet {
        self.sent += 1;
        let sealed = v1::Sealed { body: message.encode_to_vec().into(), wants_receipt, ..Default::default() };
        let packet = self.seal(PacketKind::Message, self.sent, sealed);
        if wants_receipt {
            self.awaited = Some((self.sent, self.awaited.map_or(now, |(_, since)| since)));
        }
        self.unconfirmed_bytes += packet.sealed.len();
        self.unconfirmed.push_back(packet.clone());
        packet
    }

    /// A resume, or a receipt.
    pub fn control(&mut self, kind: PacketKind, answers: u64) -> Packet {
        self.controls[0] += 1;
        self.seal(kind, self.controls[0], v1::Sealed { answers, ..Default::default() })
    }

    pub fn poll_receipt(&mut self, now: Moment) -> Option<Packet> {
        self.receipt_due.is_some_and(|due| due <= now).then(|| self.control(PacketKind::Receipt, 0))
    }

    /// For how long messages have waited for their receipts without any progress.
    pub fn delay(&self, now: Moment) -> Duration {
        self.awaited.map_or(Duration::ZERO, |(_, since)| now.saturating_sub(since))
    }

    /// A new path is not to blame for the old one's delay.
    pub fn reset_delay(&mut self, now: Moment) {
        self.awaited.iter_mut().for_each(|(_, since)| *since = now);
    }

    pub fn handle_packet(&mut self, now: Moment, packet: &Packet) -> Incoming {
        let (kind, number) = (packet.kind(), packet.number);
        if number <= if kind == PacketKind::Message { self.received } else { self.controls[1] } {
            return Incoming::Repeat;
        }
        let opened = self.key.open::<v1::Sealed>(nonce(self.end == End::Peer, kind, number), &packet.sealed);
        let Some(sealed) = opened else { return Incoming::Forgery };
        self.confirm(now, sealed.received);
        if kind != PacketKind::Message {
            self.controls[1] = number;
            return if kind == PacketKind::Resume {
                Incoming::Resume(number)
            } else {
                Incoming::Receipt { answers: sealed.answers, shows_gap: sealed.sent > self.received }
            };
        } else if number > self.received + 1 {
            return Incoming::Gap;
        }
        self.received = number;
        self.untold = (self.untold.0 + 1, self.untold.1 + sealed.body.len());
        if self.untold.0 >= RECEIPT_AFTER.0 || self.untold.1 >= RECEIPT_AFTER.1 {
            self.receipt_due = Some(now);
        } else if sealed.wants_receipt {
            self.receipt_due.get_or_insert(now + RECEIPT_DELAY);
        }
        Incoming::Message(sealed.body)
    }

    fn seal(&mut self, kind: PacketKind, number: u64, sealed: v1::Sealed) -> Packet {
        (self.untold, self.receipt_due) = Default::default();
        let text = v1::Sealed { received: self.received, sent: self.sent, ..sealed }.encode_to_vec();
        let sealed = self.key.seal(nonce(self.end == End::Hub, kind, number), text).into();
        Packet { number, sealed, ..notice(kind, self.peer, self.session) }
    }

    fn confirm(&mut self, now: Moment, received: u64) {
        while let Some(packet) = self.unconfirmed.pop_front_if(|packet| packet.number <= received) {
            self.unconfirmed_bytes -= packet.sealed.len();
            self.awaited = self.awaited.filter(|(last, _)| *last > received).map(|(last, _)| (last, now));
        }
        // A burst must not leave each of a great many sessions with a large buffer.
        if self.unconfirmed.is_empty() {
            self.unconfirmed.shrink_to(4);
        }
    }
}
