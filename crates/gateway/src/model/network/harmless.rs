//! The traffic that programs make on their own account: update checks and telemetry.
//!
//! The work succeeds without it. So it is turned off where a variable can do that, and otherwise refused with no
//! note and no question. An entry in the allow list still lets it through.

use super::target::Host;

/// These checks go to hosts that real work needs too, so only the program can tell them apart.
pub(crate) const OFF_SWITCHES: [(&str, &str); 4] = [
    ("GH_NO_UPDATE_NOTIFIER", "1"),
    ("NO_UPDATE_NOTIFIER", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("npm_config_update_notifier", "false"),
];

/// Each stands for the names below it too.
const DOMAINS: [&str; 17] = [
    "analytics.google.com",
    "checkpoint-api.hashicorp.com",
    "checkpoint.hashicorp.com",
    "checkpoint.prisma.io",
    "dc.services.visualstudio.com",
    "google-analytics.com",
    "in.applicationinsights.azure.com",
    "ingest.sentry.io",
    "ingest.us.sentry.io",
    "scarf.sh",
    "statsig.anthropic.com",
    "telemetry.astro.build",
    "telemetry.go.dev",
    "telemetry.nextjs.org",
    "telemetry.nuxt.com",
    "telemetry.vercel.com",
    "update.googleapis.com",
];

pub(crate) fn is_telemetry(host: &Host) -> bool {
    let name = format!(".{host}");
    DOMAINS.iter().any(|domain| name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.')))
}
