//! Several gateways that serve the same pods, and share nothing but the cluster.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Separate, Server, Site, Website, eventually};

const POD: &str = "k8s:localhost/busybox:1";

/// A namespace of the test's own, which admits only what Pod Security `restricted` does.
fn restricted_namespace() -> String {
    let name = format!("test-{}", fastrand::u32(..));
    Site::with_backends().sh(&format!("kubectl create namespace {name}; kubectl label namespace {name} pod-security.kubernetes.io/enforce=restricted"));
    name
}

fn replica(namespace: &str, flags: &[&str]) -> Server {
    Site::with_backends()
        .serve(&[&["--allow-runtime=k8s:*", "--k8s-namespace", namespace], flags].concat())
}

#[test]
#[ignore = "needs .ci/backends"]
fn any_replica_answers_and_killing_one_loses_no_files() {
    let (namespace, website) = (restricted_namespace(), Website::plain());
    let host = format!("a.localhost:{}", website.port);
    let [first, second, third] = [(); 3].map(|()| replica(&namespace, &["--allow-net", &host]));
    let made = first.separate(
        json!({"runtime": POD, "persist": true, "labels": {"run": "7"}, "env": {"A": "1"}}),
    );
    let (sandbox, id) = (made.at(&second), made.id.clone());
    assert_eq!(sandbox.sh("echo $A; id -u"), "1\n65532\n");
    made.upload("", "echo build > .gitignore; mkdir build; echo 1 | tee a build/b");
    made.sh("echo 2 >> a");
    sandbox.sh("echo 2 >> build/b");

    let reaches =
        || sandbox.exec(json!({"command": format!("wget -qO- http://{host}")}))["exit_code"] == 0;
    assert!(reaches());
    made.change(json!({"allow_net": []}));
    eventually("the other replica follows", || !reaches());
    made.exec(json!({"command": "sleep 600", "background": true}));
    first.stop(Signal::KILL);

    assert_eq!(sandbox.changed(""), "a build/b");
    assert_eq!(third.get("/sandboxes?label=run=7", &[]).json()[0]["id"], id);
    let fork = third.separate(json!({"from": id, "persist": true}));
    fork.sh("touch own");
    assert_eq!(fork.at(&second).changed(""), "a build/b own");
    let stranger = replica(&namespace, &["--api-key=other"]);
    assert_eq!(stranger.get(&format!("/sandboxes/{id}"), &[("x-api-key", "other")]).status, 404);

    // An agent that edits the pod's copy of the baseline cannot change its diff.
    sandbox.sh("echo >> /.toolgate-baseline/baseline");
    assert_contains!(
        sandbox.at(&replica(&namespace, &[])).send("GET", "/diff", "").error(409),
        "has changed the copy of its baseline"
    );

    for gone in [sandbox.at(&third), fork.at(&third)] {
        gone.ok("DELETE", "", "");
        eventually("the other replica follows", || {
            gone.at(&second).try_exec(json!({"argv": ["true"]})).status == 404
        });
    }
    eventually("they go", || {
        second
            .site
            .sh(&format!("kubectl get pods,networkpolicies -n {namespace} -o name"))
            .is_empty()
    });
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_pod_expires_with_no_gateway_alive_unless_its_time_was_extended() {
    let namespace = restricted_namespace();
    let server = replica(&namespace, &["--user=1000", "--tools-runtime", POD]);
    let create = || server.separate(json!({"runtime": POD, "persist": true, "ttl_seconds": 4}));
    let extended = create();
    extended.change(json!({"ttl_seconds": 600}));
    let (extended, brief, site) = (extended.id, create().id, server.site.clone());
    server.stop(Signal::KILL);

    let phase = |id: &str| {
        site.sh(&format!("kubectl get pod -n {namespace} toolgate-{id} --ignore-not-found -o jsonpath={{.status.phase}}"))
    };
    eventually("it ends", || phase(&brief) == "Succeeded");
    let next = replica(&namespace, &["--user=1000", "--tools-runtime", POD]);
    eventually("the next gateway deletes it", || phase(&brief).is_empty());
    let extended = Separate { server: &next, id: extended };
    extended.sh("true");
    extended.ok("DELETE", "", "");
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_pod_waits_for_a_node() {
    let (namespace, site) = (restricted_namespace(), Site::with_backends());
    let template =
        site.put("~/pod.yaml", format!("spec: {{nodeSelector: {{{namespace}: added}}}}"));
    let server = replica(&namespace, &["--k8s-pod-template", &template]);
    assert_contains!(
        server.try_separate(json!({"runtime": POD, "node_wait_seconds": 2})).error(500),
        "Unschedulable"
    );
    std::thread::scope(|threads| {
        let creating = threads.spawn(|| server.separate(json!({"runtime": POD})).sh("echo ran"));
        // Longer than an agent's own pod would wait.
        std::thread::sleep(std::time::Duration::from_secs(22));
        site.sh(&format!("kubectl label node n1 {namespace}=added"));
        assert_eq!(creating.join().unwrap(), "ran\n");
    });
}

#[test]
#[ignore = "needs kubectl"]
fn listing_fails_only_if_kubectl_has_a_cluster_that_does_not_answer() {
    let site = Site::with_backends();
    let config = site.put("~/kubeconfig", "");
    let mut command = site.serve_command(&["--allow-runtime=k8s:*"]);
    // With no cluster, kubectl would otherwise try localhost:8080.
    let nowhere = format!("http://127.0.0.1:{}", crate::harness::free_port());
    command.env("KUBECONFIG", config).env("KUBERNETES_MASTER", &nowhere);
    let server = Server::start(&site, command);
    let id = server.new_sandbox(json!({}));
    assert_contains!(server.get("/sandboxes", &[]).body, id);

    let cluster = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "down",
        "clusters": [{"name": "down", "cluster": {"server": nowhere}}],
        "contexts": [{"name": "down", "context": {"cluster": "down"}}],
    });
    site.put("~/kubeconfig", cluster.to_string());
    assert_contains!(server.get("/sandboxes", &[]).body, "cannot list pods");
}
