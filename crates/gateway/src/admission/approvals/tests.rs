//! Tests of waiting for the operator, on tokio's paused clock.

use std::pin::pin;

use serde_json::json;
use tokio::time::{Instant, timeout};

use super::*;
use crate::model::gateway_config::GatewayConfig;

fn ask(approvals: &Approvals, id: CallId) -> impl Future<Output = Resolution> {
    let question = json!({
        "id": id, "tool": "exec", "params": {}, "caller": "test", "workspace": "/",
        "stays_inside": true, "reason": "", "expires_at": "",
    });
    let scope = GrantScope { agent: None, family: "exec".into(), runtime: None, lifts_rules: true };
    approvals.ask(serde_json::from_value(question).unwrap(), scope, None)
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_five_minutes_for_its_answer() {
    let (approvals, id) =
        (Approvals::new(GatewayConfig::default().approval_limit), CallId::fresh());
    let mut asking = pin!(ask(&approvals, id));
    assert!(timeout(Duration::from_secs(299), &mut asking).await.is_err());
    assert!(approvals.answer(id, &Answer::allow(false), "test"));
    assert_eq!(asking.await.denial, None);

    let start = Instant::now();
    let denial = ask(&approvals, id).await.denial.unwrap();
    assert_eq!(denial, "it needs the operator's approval, and none came in 300s");
    assert_eq!(start.elapsed().as_secs(), 300);
    assert!(!approvals.answer(id, &Answer::allow(false), "test"));
}
