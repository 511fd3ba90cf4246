use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{lease, start_error};
use crate::harness::{Site, descendants, eventually, is_alive};

const POD: &str = "k8s:localhost/busybox:1";

fn objects(site: &Site, lease: &str) -> String {
    site.sh(&format!("kubectl get pods,networkpolicies -A -l toolgate/lease={lease} -o name"))
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_pod_outlives_its_worker_is_replaced_if_deleted_and_goes_at_the_end() {
    let site = Site::with_backends();
    let server = site.serve_on(POD, &[]);
    let lease = lease(&site);
    assert_eq!(objects(&site, &lease).lines().count(), 2);
    server.sh("echo kept > f");
    assert_contains!(
        server.failure("exec", json!({"command": "kill -9 $PPID; sleep 300"})),
        "worker died"
    );
    assert_eq!(server.read("f"), "kept\n");
    assert_lacks!(site.sh(&format!("kubectl logs toolgate-{lease}")), "kept");

    site.sh(&format!("kubectl delete pod --now toolgate-{lease}"));
    let list = || server.post("exec", json!({"command": "ls"}), &[]).body;
    eventually("the loss is reported", || list().contains("the pod is gone, and its files"));
    assert_eq!(server.sh("ls; pwd"), "/workspace\n");
    server.stop(Signal::TERM);
    assert_eq!(objects(&site, &lease), "");
}

#[test]
#[ignore = "needs .ci/backends"]
fn after_a_kill_the_container_ends_and_the_next_start_removes_the_pod() {
    let site = Site::with_backends();
    let killed = site.serve_on(POD, &[]);
    let (lease, family) = (lease(&site), descendants(killed.pid()));
    let living = site.serve_on(POD, &[]);
    living.sh("touch f");
    killed.stop(Signal::KILL);
    let phase = format!("kubectl get pod toolgate-{lease} -o jsonpath={{.status.phase}}");
    eventually("the container ends", || site.sh(&phase) == "Succeeded");
    eventually("its clients end", || !family.iter().any(|&pid| is_alive(pid)));

    let _next = site.serve_on(POD, &[]);
    assert_eq!(objects(&site, &lease), "");
    living.sh("test -e f");
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_template_and_a_namespace_shape_the_pod_but_cannot_give_it_a_token() {
    let site = Site::with_backends();
    let template = "\u{FEFF}kind: Pod\r\nmetadata:\r\n  labels: {team: a}\r\nspec:\r\n  automountServiceAccountToken: true\r\n  \
                    containers:\r\n  - name: any\r\n    env: [{name: FROM, value: template}]\r\n    \
                    resources: {limits: {memory: 200Mi}}\r\n";
    let template = site.put("~/pod.yaml", template);
    let flags = ["--k8s-pod-template", &template, "--k8s-namespace=kube-public", "--user=1234"];
    let server = site.serve_on(POD, &flags);
    assert_eq!(
        server.sh("touch f ~/f; echo $FROM; id -u; grep CapBnd /proc/self/status"),
        "template\n1234\nCapBnd:\t0000000000000000\n"
    );
    let pod = site.sh(&format!("kubectl get pod -n kube-public toolgate-{} -o json", lease(&site)));
    let pod: Value = serde_json::from_str(&pod).unwrap();
    assert_eq!(
        (&pod["metadata"]["labels"]["team"], &pod["spec"]["automountServiceAccountToken"]),
        (&json!("a"), &json!(false))
    );

    let more = server.send("POST", "/sandboxes", &[], json!({"memory": "1g"}).to_string());
    assert_contains!(more.error(403), "the pod template fixes memory");

    for (text, why) in [
        ("kind: Job", "one Pod"),
        ("a: [", "line 2"),
        ("spec: {containers: {env: []}}", "/spec/containers must be a list"),
        ("spec: {nodeSelektor: {a: b}}", "nodeSelektor"),
    ] {
        let flags = ["--tools-runtime", POD, "--k8s-pod-template", &site.put("~/bad.yaml", text)];
        assert_contains!(start_error(&site, &flags), why);
    }
}

#[test]
#[ignore = "needs .ci/backends"]
fn a_pod_that_cannot_start_says_why_and_is_removed() {
    let site = Site::with_backends();
    let server = site.serve(&["--allow-runtime=k8s:*", "--k8s-namespace=kube-node-lease"]);
    let create =
        |request: Value| server.send("POST", "/sandboxes", &[], request.to_string()).error(500);
    // Nothing listens there in the node's own network namespace.
    let registry = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    assert_contains!(create(json!({"runtime": format!("k8s:{registry}/missing:1")})), "ImagePull");
    assert_contains!(
        create(json!({"runtime": POD, "cpus": 9999, "node_wait_seconds": 2})),
        "Insufficient cpu"
    );
    eventually("they go", || {
        site.sh("kubectl get pods,networkpolicies -n kube-node-lease -o name").is_empty()
    });
    assert_contains!(
        start_error(&site, &["--tools-runtime=k8s-pod:nowhere"]),
        "\"nowhere\" not found"
    );
}

#[test]
#[ignore = "needs .ci/backends"]
fn sandboxes_are_pods_and_work_side_by_side() {
    let server = Site::with_backends().serve_on(POD, &[]);
    std::thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| crate::sandboxes::use_one(&server, json!({})));
        }
    });
}

/// No controller runs in the test's cluster, so the Deployment's command runs here, with its account's token.
#[test]
#[ignore = "needs .ci/backends"]
fn the_manifests_grant_enough_and_no_more() {
    let site = Site::with_backends();
    let manifests = crate::harness::source_root().join("packaging/kubernetes.yaml");
    site.sh(&format!("kubectl apply --warnings-as-errors -f {}", manifests.display()));
    site.sh("cp $KUBECONFIG ~/own; kubectl --kubeconfig ~/own config set-credentials test --token $(kubectl create token toolgate -n toolgate)");
    let args = site.sh("kubectl get deployment toolgate -n toolgate -o jsonpath={..args[*]}");
    let args =
        args.replace("k8s:python:3.13", POD).replace("0.0.0.0", "127.0.0.1").replace("8080", "0");
    let mut command = site.toolgate(&args.split(' ').collect::<Vec<_>>());
    command.arg("--tools=exec").env("KUBECONFIG", site.path("~/own"));
    let server = crate::harness::Server::start(&site, command);
    crate::sandboxes::use_one(&server, json!({}));
    let lasting = server.separate(json!({"persist": true}));
    assert_eq!(lasting.sh("id -u"), "65532\n");
    lasting.ok("DELETE", "", "");
    drop(server);
    eventually("they go", || {
        site.sh("kubectl get pods,networkpolicies -n toolgate-agents -o name").is_empty()
    });

    let can =
        |what: &str| site.sh(&format!("kubectl --kubeconfig ~/own auth can-i {what} || true"));
    assert_eq!(can("create pods -n toolgate-agents"), "yes\n");
    for what in [
        "get secrets -n toolgate-agents",
        "get secrets -n toolgate",
        "create pods -n toolgate",
        "list pods -n default",
    ] {
        assert_eq!(can(what), "no\n", "{what}");
    }
}
