//! A web server of the test's own on the host's loopback, which remembers what it was sent.
//!
//! | Path | Reply |
//! |---|---|
//! | `/echo…` | the request, in a header and, a few bytes at a time, in the body |
//! | `/to/URL` | a redirect |
//! | `/compressed` | claims to be gzip |
//! | `/silent` | none |
//! | `/zeros/N` | N bytes |
//! | any other | the file of that name under `root`, or `hello` if there is no root |

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, crypto};

pub(crate) struct Website {
    pub(crate) port: u16,
    /// Its self-signed certificate in PEM, if it speaks TLS.
    pub(crate) certificate: String,
    seen: Arc<Seen>,
}

/// From a request's head and body to a reply's status line and headers, and its body.
type Script = Box<dyn Fn(&str, &[u8]) -> (String, Vec<u8>) + Send + Sync>;

#[derive(Default)]
struct Seen {
    connections: AtomicUsize,
    requests: Mutex<String>,
    root: Option<PathBuf>,
    script: Option<Script>,
    /// Whether it plays a proxy, and then the host that the tunnel is for.
    takes_connect: bool,
}

/// Low, since the kernel may hand any of the high ones to another test meanwhile.
pub(crate) fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(20_000..32_000));
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

impl Website {
    pub(crate) fn plain() -> Self {
        Self::start(None, Seen::default())
    }

    pub(crate) fn of_files(root: PathBuf) -> Self {
        Self::start(None, Seen { root: Some(root), ..Seen::default() })
    }

    pub(crate) fn scripted(script: Script) -> Self {
        Self::start(None, Seen { script: Some(script), ..Seen::default() })
    }

    /// Stands in for `hosts`, for a toolgate that has it as its `https_proxy`.
    pub(crate) fn posing_as(hosts: &[&str], script: Script) -> Self {
        Self::with_tls(hosts, Seen { script: Some(script), takes_connect: true, ..Seen::default() })
    }

    pub(crate) fn secure() -> Self {
        Self::with_tls(&["localhost", "127.0.0.1"], Seen::default())
    }

    /// As `openssl req -x509` would have it.
    #[expect(deprecated, reason = "the provider that toolgate uses")]
    fn with_tls(names: &[&str], seen: Seen) -> Self {
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let (key, mut params) =
            (KeyPair::generate().unwrap(), CertificateParams::new(names).unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, format!("site {}", fastrand::u64(..)));
        let certificate = params.self_signed(&key).unwrap();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config = ServerConfig::builder_with_provider(crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![certificate.der().clone()], key).unwrap();
        Self { certificate: certificate.pem(), ..Self::start(Some(config.into()), seen) }
    }

    fn start(tls: Option<Arc<ServerConfig>>, seen: Seen) -> Self {
        let (listener, seen) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(seen));
        let website = Self {
            port: listener.local_addr().unwrap().port(),
            certificate: String::new(),
            seen: seen.clone(),
        };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                seen.connections.fetch_add(1, Ordering::SeqCst);
                socket.set_nodelay(true).unwrap();
                let (seen, tls) = (seen.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    Some(config) => {
                        if seen.takes_connect {
                            read_head(&mut BufReader::new(&socket))?;
                            (&socket).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                        }
                        seen.serve(StreamOwned::new(ServerConnection::new(config).unwrap(), socket))
                    }
                    None => seen.serve(socket),
                });
            }
        });
        website
    }

    pub(crate) fn connections(&self) -> usize {
        self.seen.connections.load(Ordering::SeqCst)
    }

    /// Every request since the last time, heads and bodies.
    pub(crate) fn requests(&self) -> String {
        std::mem::take(&mut self.seen.requests.lock().unwrap())
    }
}

impl Seen {
    fn serve(&self, socket: impl Read + Write) -> io::Result<()> {
        let mut socket = BufReader::new(socket);
        loop {
            let head = read_head(&mut socket)?;
            let lower = head.to_lowercase();
            let body = read_body(&mut socket, &lower)?;
            let request = head + &String::from_utf8_lossy(&body);
            *self.requests.lock().unwrap() += &request;
            self.answer(&request, &body, socket.get_mut())?;
            socket.get_mut().flush()?;
            if lower.contains("connection: close") {
                return Ok(());
            }
        }
    }

    fn answer(&self, request: &str, body: &[u8], out: &mut impl Write) -> io::Result<()> {
        let mut head = |status: &str, size: usize| {
            out.write_all(format!("HTTP/1.1 {status}\r\nContent-Length: {size}\r\n\r\n").as_bytes())
        };
        let path = request.split(' ').nth(1).unwrap_or_default();
        if path == "/silent" {
            return Ok(());
        }
        if path.starts_with("/echo") {
            let line = request.replace("\r\n", " ");
            head(&format!("200 {line}\r\nX-Echo: {line}"), request.len())?;
            return request
                .as_bytes()
                .chunks(7)
                .try_for_each(|part| out.write_all(part).and(out.flush()));
        }
        if let Some(size) = path.strip_prefix("/zeros/").and_then(|size| size.parse().ok()) {
            head("200 OK", size)?;
            let block = vec![0; 1 << 20];
            return (0..size)
                .step_by(block.len())
                .try_for_each(|at| out.write_all(&block[..block.len().min(size - at)]));
        }
        let (status, body) = match (path.strip_prefix("/to/"), &self.root) {
            _ if self.script.is_some() => self.script.as_ref().unwrap()(request, body),
            (Some(url), _) => (format!("302 Found\r\nLocation: {url}"), Vec::new()),
            _ if path == "/compressed" => {
                ("200 OK\r\nContent-Encoding: gzip".into(), request.into())
            }
            (_, None) => ("200 OK".into(), "hello\n".into()),
            (_, Some(root)) => {
                let file = root.join(&path[1..]);
                let is_page = path.ends_with('/');
                let kind = if is_page { "text/html" } else { "application/json" };
                let found = format!(
                    "200 OK\r\nContent-Type: {kind}\r\nCache-Control: max-age=3600\r\nDate: {}",
                    now()
                );
                let body = std::fs::read(if is_page { file.join("index.html") } else { file });
                body.map_or(("404 Not Found".into(), Vec::new()), |body| (found, body))
            }
        };
        head(&status, body.len())?;
        out.write_all(if request.starts_with("HEAD ") { &[] } else { &body })
    }
}

pub(crate) fn read_head(socket: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if socket.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

pub(crate) fn read_body(socket: &mut impl BufRead, lower_head: &str) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    let size =
        lower_head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    socket.take(size.unwrap_or(0)).read_to_end(&mut body)?;
    let mut is_chunked = lower_head.contains("transfer-encoding: chunked");
    while is_chunked {
        let mut line = String::new();
        socket.read_line(&mut line)?;
        let size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        socket.take(size).read_to_end(&mut body)?;
        socket.read_line(&mut line)?;
        is_chunked = size > 0;
    }
    Ok(body)
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%a, %d %b %Y %T GMT").to_string()
}
