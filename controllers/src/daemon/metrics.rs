//! The control plane's `/metrics`, `/healthz` and `/readyz`. They are served from a thread of their own,
//! so that they answer between terms too.

use std::{
    fmt,
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use covey_hub::{Census, Hub};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

#[derive(Clone, Default)]
pub(super) enum Role {
    /// The replica has not reached Kubernetes, etcd or its blob store yet.
    #[default]
    Starting,
    Standby,
    Leader(Hub),
}

#[derive(Clone, Default)]
pub(super) struct Monitor(Arc<Mutex<Role>>);

impl Monitor {
    pub fn set(&self, role: Role) {
        *self.0.lock().expect("a panic ends the process") = role;
    }

    fn role(&self) -> Role {
        self.0.lock().expect("a panic ends the process").clone()
    }

    /// The hub's counts. `None` unless this replica leads.
    fn census(&self) -> Option<Census> {
        if let Role::Leader(hub) = self.role() { Some(hub.census()) } else { None }
    }

    pub fn serve(&self, address: SocketAddr) -> Result<()> {
        let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        listener.set_nonblocking(true)?;
        let ready = async |State(monitor): State<Self>| match monitor.role() {
            Role::Starting => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::OK,
        };
        let metrics = async |State(monitor): State<Self>| {
            let (mut registry, mut page) = (Registry::default(), String::new());
            registry.register_collector(Box::new(Reading(monitor.census())));
            text::encode(&mut page, &registry).ok();
            ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page)
        };
        let router = Router::new()
            // A hub that is stuck holds its lock, and so gives no answer.
            .route("/healthz", get(async |State(monitor): State<Self>| drop(monitor.census())))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .with_state(self.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::spawn(move || {
            runtime
                .block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await })
        });
        Ok(())
    }
}

#[derive(Debug)]
struct Reading(Option<Census>);

impl Collector for Reading {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut family = |name: &str, help: &str, kind: MetricType, label: &str, values: Vec<(&str, u64)>| {
            let name = format!("covey_{name}");
            let mut family = encoder.encode_descriptor(&name, help, None, kind)?;
            for (value, amount) in values {
                let labels = Vec::from_iter((!label.is_empty()).then_some((label, value)));
                let sample = family.encode_family(&labels)?;
                match kind {
                    MetricType::Counter => ConstCounter::new(amount).encode(sample)?,
                    _ => ConstGauge::new(amount as i64).encode(sample)?,
                }
            }
            Ok(())
        };
        let (gauge, counter) = (MetricType::Gauge, MetricType::Counter);
        let version = vec![(env!("CARGO_PKG_VERSION"), self.0.is_some().into())];
        family("leader", "Whether this replica leads", gauge, "version", version)?;
        let Some(census) = &self.0 else { return Ok(()) };
        family("peers", "Enrolled peers", gauge, "state", Vec::from_iter(census.peers.clone()))?;
        family(
            "threads",
            "Threads of connected peers",
            gauge,
            "use",
            Vec::from_iter(census.threads.clone()),
        )?;
        family("jobs", "Unfinished SatJobs and steps", gauge, "phase", Vec::from_iter(census.jobs.clone()))?;
        family("traffic_bytes", "Bytes sent", counter, "kind", Vec::from_iter(census.traffic.clone()))?;
        // Peers choose these names, so only those that are safe in a label are shown.
        let work =
            census.work.iter().filter(|(name, _)| name.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        family(
            "work",
            "What jobs have counted",
            counter,
            "counter",
            work.map(|(name, sum)| (&**name, *sum)).collect(),
        )?;
        family("sessions", "Sessions opened", counter, "", vec![("", census.sessions_opened)])?;
        family(
            "failed_enrolments",
            "Joins refused for their token",
            counter,
            "",
            vec![("", census.failed_enrolments)],
        )
    }
}
