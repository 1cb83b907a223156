//! Two offices behind NAT, and a host that only dials out, in network namespaces of this program's own.
//!
//! ```text
//!                     the hub, 198.51.100.1
//!           +-----------------+-----------------+
//!       router a          router b          solo (takes no calls)
//!      a1      a2        b1      b2         both offices use 192.168.1.0/24
//! ```
//!
//! It panics on a miss. Start it with [`covey_e2e::offices`], which makes the outer namespaces. With the argument `dispatchers`
//! and a number of seconds, it tests [those](dispatchers) instead.

mod dispatchers;

use std::{collections::BTreeSet, process::Command, time::Duration};

use covey_e2e::{
    eventually,
    formula::Formula,
    grid::Grid,
    process::{Running, are_connected, cpu_ticks, run, signal, solving_workers},
};
use rustix::process::Signal;
use serde_json::{Value, json};

const HOSTS: [&str; 5] = ["a1", "a2", "b1", "b2", "solo"];

const NETWORK: &str = r#"
mount -t tmpfs none /run
ip link set lo up
ip link add internet up type bridge
ip address add 198.51.100.1/24 dev internet
host() { ip netns add $1; ip -n $1 link set lo up; }
uplink() {
  host $1
  ip link add to-$1 up master internet type veth peer name wan netns $1
  ip -n $1 address add 198.51.100.$2/24 dev wan
  ip -n $1 link set wan up
  ip netns exec $1 nft "add table firewall
    add chain firewall in { type filter hook input priority 0; }
    add rule firewall in iifname wan ct state new drop
    add chain firewall out { type nat hook postrouting priority 100; }
    add rule firewall out oifname wan masquerade"
}
router() {
  uplink $1 $2
  ip -n $1 link add lan up type bridge
  ip -n $1 address add 192.168.1.1/24 dev lan
  ip netns exec $1 sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'
}
desk() {
  host $2
  ip -n $1 link add to-$2 up master lan type veth peer name lan netns $2
  ip -n $2 address add 192.168.1.$3/24 dev lan
  ip -n $2 link set lan up
  ip -n $2 route add default via 192.168.1.1
}
"#;
/// `a1` and `b1` have one address, so a peer that dials the far one meets the near one's key.
const DESKS: &str = r#"
router a 2; desk a a1 11; desk a a2 12
router b 3; desk b b1 11; desk b b2 13
uplink solo 9
"#;

fn shell(script: &str) {
    run(Command::new("sh").args(["-ec", script])).expect(0);
}

fn join<const N: usize>(grid: &Grid, hosts: [&str; N]) -> [Running; N] {
    let token = grid.token(&[]);
    hosts.map(|host| {
        let (join, mut command) = (grid.join_command(&token, host), Command::new("ip"));
        command.args(["netns", "exec", host]).arg(join.get_program()).args(join.get_args());
        Running::start(command.args(["--listen", "0.0.0.0:7000"]))
    })
}

fn total(status: &Value, name: &str) -> i64 {
    status["statistics"][name].as_i64().unwrap_or(0)
}

struct Offices {
    nodelets: [Running; 5],
    grid: Grid,
}

fn main() {
    // The script must never touch a real machine's network.
    let interfaces = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(
        interfaces.lines().count() <= 1,
        "this needs an empty network namespace: run `make bench-overlay`"
    );
    let seconds = std::env::args().nth(2).map(|it| it.parse().expect("a number of seconds"));
    shell(&[NETWORK, if seconds.is_some() { dispatchers::DESKS } else { DESKS }].concat());
    let grid = Grid::up(&["--peers", "0", "--listen", "198.51.100.1:7447"]);
    if let Some(seconds) = seconds {
        return dispatchers::run_through_faults(&grid, Duration::from_secs(seconds));
    }
    let nodelets = join(&grid, HOSTS);
    let offices = Offices { nodelets, grid };
    offices.find_segments();
    offices.work_in_one_office();
    offices.work_everywhere();
    for satisfiable in [true, false] {
        let bits = (18..).find(|bits| offices.solve_through_a_cut(*bits, satisfiable)).unwrap();
        let answer = if satisfiable { "SAT" } else { "UNSAT" };
        println!(
            "Factoring with {bits} bits on all five, one office cut off and restored in mid-job: {answer}, as is right"
        );
    }
}

impl Offices {
    fn find_segments(&self) {
        let found = eventually("three segments", || {
            let peers = self.grid.get("peers");
            let [a1, a2, b1, b2, solo] =
                [0, 1, 2, 3, 4].map(|n| peers["items"][n]["status"]["segment"].as_str().unwrap_or_default());
            let apart = BTreeSet::from([a1, b1, solo, ""]).len() == 4;
            (a1 == a2 && b1 == b2 && apart)
                .then(|| format!("a1 and a2 in {a1}, b1 and b2 in {b1}, solo in {solo}"))
        });
        println!("Segments: {found}");
    }

    fn work_in_one_office(&self) {
        self.grid.ask("label peer a1 a2 office=a");
        self.grid.create("PeerGroup", "a", json!({"selector": {"matchLabels": {"office": "a"}}})).expect(0);
        self.grid.submit("near", &Formula::endless(), json!({"peerGroup": "a"}));
        let status = self.grid.await_job("near", |status| total(status, "lemmasReceived") > 1000);
        let [direct, relayed] = ["bytesDirect", "bytesRelayed"].map(|name| total(&status, name));
        println!("A job in one office: {direct} bytes went direct, and {relayed} through the hub");
        assert!(direct > 0 && relayed == 0 && are_connected(self.nodelets[0].pid(), self.nodelets[1].pid()));
        self.grid.ask("delete satjob near");
    }

    fn work_everywhere(&self) {
        self.grid.submit("far", &Formula::endless(), json!({"strategy": "Split"}));
        // One task starts it all, so each of the other four peers has had to steal.
        let status = self.grid.await_job("far", |status| {
            total(status, "steals") >= 4 && total(status, "lemmasAcrossSegments") > 0
        });
        eventually("all to work", || {
            (self.workers().iter().filter(|it| cpu_ticks(**it) >= 20).count() == 5).then_some(())
        });
        let [steals, lemmas, direct, relayed] =
            ["steals", "lemmasAcrossSegments", "bytesDirect", "bytesRelayed"]
                .map(|name| total(&status, name));
        println!(
            "A job on all five: {steals} steals, {lemmas} lemmas across segments, {direct} bytes direct, {relayed} relayed"
        );
        self.grid.ask("delete satjob far");
        eventually("the workers to end", || self.workers().is_empty().then_some(()));
    }

    fn workers(&self) -> Vec<u32> {
        self.nodelets.iter().flat_map(|nodelet| solving_workers(nodelet.pid())).collect()
    }

    /// Returns whether the job was still running when the office came back.
    fn solve_through_a_cut(&self, bits: u32, satisfiable: bool) -> bool {
        let (name, formula) = (format!("cut-{bits}-{satisfiable}"), Formula::factoring(bits, satisfiable));
        self.grid.submit(&name, &formula, json!({"strategy": "Split"}));
        let is_over = || self.grid.get(&format!("satjob {name}"))["status"]["phase"] == "Succeeded";
        let mut ticks = 0;
        // The workers run before the cut and during it, but are frozen while the hub notices each change.
        let landed = [("down", 3), ("up", 5)].map(|(link, peers)| {
            let busy = || {
                Some(self.workers())
                    .filter(|all| all.len() == 5 && all.iter().all(|it| cpu_ticks(*it) >= ticks + 10))
            };
            let frozen = eventually("work", || busy().or_else(|| is_over().then(Vec::new)));
            frozen.iter().for_each(|worker| signal(*worker, Signal::STOP));
            ticks = frozen.iter().map(|worker| cpu_ticks(*worker)).min().unwrap_or(0);
            shell(&format!("ip link set to-b {link}"));
            let status = self
                .grid
                .await_job(&name, |status| status["peers"] == peers || status["phase"] == "Succeeded");
            frozen.iter().for_each(|worker| signal(*worker, Signal::CONT));
            status["phase"] == "Running"
        });
        let ran = run(&mut self.grid.covey(&["results", &name, "--wait"]));
        if satisfiable {
            formula.assert_model(&ran)
        } else {
            ran.expect_unsat()
        }
        self.grid.await_status("peergroup default", |status| {
            status["connectedPeers"] == 5 && status["segments"] == 3
        });
        eventually("the workers to end", || self.workers().is_empty().then_some(()));
        landed == [true; 2]
    }
}
