//! A large download through the proxy, and what it does to memory and to other calls.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Server, Site, Website, stdout};
use crate::race::ms;
use crate::report::{row, verdict};

const SIZE: usize = 1_000_000_000;
const ROUNDS: usize = 5;

pub(crate) fn all() {
    let (site, plain, secure) = (Site::new(), Website::plain(), Website::secure());
    let trusted = site.put("~/trusted.pem", &secure.certificate);
    site.put("page", "x".repeat(4096));
    let (http, https) = (format!("localhost:{}", plain.port), format!("localhost:{}", secure.port));
    let (allow, secret) =
        (format!("--allow-net={http},{https}"), format!("--secret=TOKEN@{https}"));
    for (work, url, flag) in [
        ("by plain HTTP", format!("http://{http}"), &allow),
        ("by an HTTPS tunnel", format!("https://{https}"), &allow),
        ("by HTTPS, searched for a secret", format!("https://{https}"), &secret),
    ] {
        let mut serve = site.serve_command(&[flag]);
        serve.env("SSL_CERT_FILE", &trusted).env("TOKEN", "a-secret-of-usual-length-0123456789");
        let server = Server::start(&site, serve);
        let curl = format!(
            "curl -sSf --noproxy '' -o /dev/null -w '%{{size_download}}' {url}/zeros/{SIZE}"
        );
        let mut direct = site.program("sh");
        direct.args(["-c", &curl]).env("CURL_CA_BUNDLE", &trusted);

        let rounds = (0..ROUNDS)
            .map(|_| (rate(|| server.sh(&curl)), rate(|| stdout(&direct.output().unwrap()))));
        let (ours, theirs): (Vec<_>, Vec<_>) = rounds.unzip();
        let (ours, theirs) = (quantile(ours, 0.5), quantile(theirs, 0.5));
        let target = (theirs / 2).min(300);
        let (ratio, target) =
            (ours as f64 / theirs as f64, verdict(&format!("≥ {target} MB/s"), ours >= target));
        row([
            &format!("1 GB {work}"),
            &format!("{ours} MB/s"),
            "direct",
            &format!("{theirs} MB/s"),
            &format!("{ratio:.2}"),
            &target,
        ]);

        let reads = reads_during(&server, &curl);
        let [median, slow] =
            [0.5, 0.99].map(|share| quantile(reads.clone(), share).as_secs_f64() * 1e3);
        let alone = |work, figure: String| row([work, &figure, "", "", "", ""]);
        alone("Read 4 KB meanwhile: median, 99th percentile", [median, slow].map(ms).join(", "));
        alone("Peak memory", format!("{} MiB", server.peak_memory()));
    }
}

/// In MB/s. `download` returns what curl printed.
fn rate(download: impl FnOnce() -> String) -> u64 {
    let start = Instant::now();
    assert_eq!(download(), SIZE.to_string());
    (SIZE as f64 / 1e6 / start.elapsed().as_secs_f64()) as u64
}

fn reads_during(server: &Server, command: &str) -> Vec<Duration> {
    let (is_done, mut times) = (AtomicBool::new(false), Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            server.exec(command);
            is_done.store(true, Ordering::Relaxed);
        });
        while !is_done.load(Ordering::Relaxed) {
            let start = Instant::now();
            server.call("read_file", json!({"path": "page"}));
            times.push(start.elapsed());
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    times
}

fn quantile<T: Ord>(mut values: Vec<T>, share: f64) -> T {
    values.sort();
    values.swap_remove((values.len() as f64 * share) as usize)
}
