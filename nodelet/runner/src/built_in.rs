//! The connection to an attempt that runs one of Covey's own applications, as a batch's tasks do.
//!
//! The attempt is one process with one thread. The best of what it learns is kept here, in case the hub has it
//! hand its task over to a splittable job.

use std::{
    io::{self, BufReader, Write},
    process::Stdio,
    sync::{Arc, Mutex},
    thread,
};

use covey_core::{Bank, Digest};
use covey_platform::stream::{self, Stream};
use covey_proto::v1::{self, from_worker::Body as Out, to_worker::Body as In};
use covey_sdk::wire::{frame, read_frame};

use crate::lock;

/// The most that is handed over. It fills a job's bank, and fits a note.
const HANDOVER_BYTES: usize = 1 << 20;

pub(crate) struct BuiltIn {
    orders: Mutex<Orders>,
    learnt: Mutex<Learnt>,
}

struct Orders {
    /// Set once the process is about to start.
    socket: Option<Stream>,
    memory: u64,
}

struct Learnt {
    /// The digest of the input as the process prepared it.
    generation: Option<Digest>,
    items: Bank,
}

impl Orders {
    /// Orders are few and short, so this does not wait. If the process has ended, its attempt says why.
    fn send(&mut self, order: In) {
        self.socket.as_mut().map(|socket| socket.write_all(&frame(&v1::ToWorker { body: Some(order) })));
    }

    fn send_memory(&mut self) {
        if self.memory < u64::MAX {
            self.send(In::Memory(self.memory));
        }
    }
}

impl BuiltIn {
    /// `memory` is the most that the process may use.
    pub fn new(memory: u64) -> Self {
        let learnt = Learnt { generation: None, items: Bank::new(HANDOVER_BYTES) };
        Self { orders: Mutex::new(Orders { socket: None, memory }), learnt: Mutex::new(learnt) }
    }

    pub fn set_memory(&self, memory: u64) {
        let mut orders = lock(&self.orders);
        orders.memory = memory;
        orders.send_memory();
    }

    /// Returns the socket for the process's standard input.
    pub fn connect(self: &Arc<Self>, open: v1::Open) -> io::Result<Stdio> {
        let (ours, theirs) = stream::pair()?;
        let (mut reports, own) = (BufReader::new(ours.try_clone()?), self.clone());
        let mut orders = lock(&self.orders);
        orders.socket = Some(ours);
        orders.send(In::Open(open));
        orders.send_memory();
        orders.send(In::Slots(v1::Slots { slots: vec![0] }));
        thread::Builder::new().spawn(move || {
            while let Ok(v1::FromWorker { body }) = read_frame(&mut reports) {
                if let Some(Out::Items(items)) = body {
                    own.keep(items);
                }
            }
        })?;
        Ok(theirs)
    }

    /// `None` if the process has reported nothing yet.
    pub fn take_items(&self) -> Option<v1::Items> {
        let mut learnt = lock(&self.learnt);
        // Worst first, as a bank is filled.
        Some(v1::Items::new(learnt.generation?, learnt.items.withdraw(HANDOVER_BYTES).into_iter().rev()))
    }

    fn keep(&self, items: v1::Items) {
        let Ok(named) = covey_proto::digest(&items.generation) else { return };
        let mut learnt = lock(&self.learnt);
        let generation = *learnt.generation.get_or_insert(named);
        items.about(generation).iter().for_each(|item| learnt.items.insert(item));
    }
}
