//! Keeps the record of a sandbox that persists in its pod's annotations, where every replica can read it.

use std::path::PathBuf;
use std::process::Stdio;

use futures_util::{Stream, stream};
use jiff::Timestamp;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::cli::Cli;
use super::pod::{deletion, in_own_namespace};
use super::pod_manifest::{
    EXPIRY_ANNOTATION, LEASE_LABEL, SANDBOX_OWNER_LABEL, expiry_text, name_for,
};
use crate::base::error::StartError;
use crate::base::process::{Cleanup, HostProcess};
use crate::model::sandbox::{SandboxRecord, is_pods_id};
use crate::model::settings::Settings;

/// Absent until the sandbox is ready.
const RECORD_ANNOTATION: &str = "toolgate/record";
/// Another replica, or the kubelet, may change the pod between the reading and the writing.
const MAX_ATTEMPTS: usize = 8;
const DELETED_AT_ONCE: usize = 100;

#[derive(Clone)]
pub(crate) struct PodRecords {
    kubectl: Cli,
}

/// What is read of one pod.
struct Row {
    id: String,
    version: String,
    /// In seconds since 1970.
    expires: i64,

    record: Option<SandboxRecord>,
}

impl PodRecords {
    pub(crate) fn find(settings: &Settings, writable: &[PathBuf]) -> Result<Self, StartError> {
        Ok(Self { kubectl: in_own_namespace(&Cli::find("kubectl", writable)?, settings) })
    }

    pub(crate) async fn get(&self, id: &str) -> Result<Option<SandboxRecord>, StartError> {
        Ok(self.row(id).await?.and_then(|row| row.record))
    }

    /// With no `owner`, those of every owner.
    pub(crate) async fn list(&self, owner: Option<&str>) -> Result<Vec<SandboxRecord>, StartError> {
        let records = self.rows(owner).await?.into_iter().filter_map(|row| row.record);
        Ok(records.filter(|record| !record.has_expired()).collect())
    }

    /// Stores the record as `change` leaves it. `first` stands in for the record of a pod that has none yet.
    pub(crate) async fn update(
        &self,
        first: &SandboxRecord,
        change: impl Fn(&mut SandboxRecord),
    ) -> Result<SandboxRecord, StartError> {
        for attempt in 1.. {
            let row = self.row(&first.id).await?.ok_or_else(|| StartError::lost("pod"))?;
            let mut record = row.record.unwrap_or_else(|| first.clone());
            change(&mut record);
            // The record goes by stdin, since its variables may be secret.
            let annotations = serde_json::json!({RECORD_ANNOTATION: record.to_json(), EXPIRY_ANNOTATION: expiry_text(&record)});
            let patch = serde_json::json!({"metadata": {"resourceVersion": row.version, "annotations": annotations}});
            let write = self.kubectl.with([
                "patch",
                "pod",
                &name_for(&first.id),
                "--type=merge",
                "--patch-file=/dev/stdin",
            ]);
            match write.run("change the pod's record", patch.to_string().as_bytes()).await {
                Err(_) if attempt < MAX_ATTEMPTS => {}
                written => return written.map(|_| record),
            }
        }
        unreachable!("the last attempt returns")
    }

    /// Returns before the pods have gone. `ids` has commas between them.
    pub(crate) async fn delete(&self, ids: &str) -> Result<(), StartError> {
        deletion(&self.kubectl, ids)
            .with(["--wait=false"])
            .run("delete the pod", b"")
            .await
            .map(drop)
    }

    /// A pod that has expired uses no resources, but its objects stay until they are deleted.
    pub(crate) async fn delete_expired(&self) -> Result<(), StartError> {
        let (rows, now) = (self.rows(None).await?, Timestamp::now().as_second());
        let expired =
            Vec::from_iter(rows.iter().filter(|row| row.expires < now).map(|row| &*row.id));
        for some in expired.chunks(DELETED_AT_ONCE) {
            self.delete(&some.join(",")).await?;
        }
        Ok(())
    }

    /// Every record, and then each that changes. The stream ends when the API server ends the watch.
    pub(crate) fn watch(&self) -> Result<impl Stream<Item = SandboxRecord> + use<>, StartError> {
        let (selector, output) = (
            format!("--selector={SANDBOX_OWNER_LABEL}"),
            format!("--output=jsonpath={}", columns()),
        );
        let mut watch = self.kubectl.with(["get", "pods", "--watch", &selector, &output]).command();
        watch.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut watch = HostProcess::spawn(&mut watch, Cleanup::Kill)
            .map_err(StartError::cannot("run", "kubectl".as_ref()))?;
        let lines = BufReader::new(watch.stdout.take().expect("it is piped")).lines();
        Ok(stream::unfold((watch, lines), async |(watch, mut lines)| {
            loop {
                if let Some(record) =
                    Row::parse(&lines.next_line().await.ok()??).and_then(|row| row.record)
                {
                    return Some((record, (watch, lines)));
                }
            }
        }))
    }

    async fn row(&self, id: &str) -> Result<Option<Row>, StartError> {
        let get = [
            "get",
            "pod",
            &name_for(id),
            "--ignore-not-found",
            &format!("--output=jsonpath={}", columns()),
        ];
        Ok(Row::parse(
            self.kubectl.with(get).run("read the pod's record", b"").await?.trim_end_matches('\n'),
        ))
    }

    async fn rows(&self, owner: Option<&str>) -> Result<Vec<Row>, StartError> {
        let value = owner.map(|owner| format!("={owner}")).unwrap_or_default();
        let selector = format!("--selector={SANDBOX_OWNER_LABEL}{value}");
        let output = format!("--output=jsonpath={{range .items[*]}}{}{{end}}", columns());
        match self.kubectl.with(["get", "pods", &selector, &output]).run("list pods", b"").await {
            Ok(lines) => Ok(lines.lines().filter_map(Row::parse).collect()),
            Err(error) if self.has_cluster().await => Err(error),
            // Many machines have kubectl only because something else has installed it.
            Err(_) => Ok(Vec::new()),
        }
    }

    async fn has_cluster(&self) -> bool {
        let contexts = self.kubectl.with(["config", "get-contexts", "--output=name"]);
        let has_none =
            contexts.run("list contexts", b"").await.is_ok_and(|names| names.trim().is_empty());
        !has_none || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
    }
}

/// One line for each pod, as [`Row::parse`] reads it.
fn columns() -> String {
    let fields = [
        format!("labels.{LEASE_LABEL}"),
        "resourceVersion".into(),
        format!("annotations.{EXPIRY_ANNOTATION}"),
        format!("annotations.{RECORD_ANNOTATION}"),
    ];
    fields.map(|field| format!("{{.metadata.{field}}}")).join(",") + r#"{"\n"}"#
}

impl Row {
    fn parse(line: &str) -> Option<Self> {
        let [id, version, expires, record] = line.splitn(4, ',').collect::<Vec<_>>()[..] else {
            return None;
        };
        let record = SandboxRecord::parse(record.as_bytes()).filter(|record| record.id == id);

        let expires = expires.parse().ok().filter(|_| is_pods_id(id))?;
        Some(Self { id: id.into(), version: version.into(), expires, record })
    }
}
