//! Holds the root certificates that the gateway trusts, and the certificate authority with which the
//! proxy terminates TLS for inspected hosts.

use std::fmt::Write;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, rustls};
use toolgate_protocol::network::TRUST_VARIABLES;

use crate::model::network::target::Host;

/// The names that TLS negotiates.
pub(super) const HTTP2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

/// The system's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`, plus the files that
/// `TRUST_VARIABLES` name.
static ROOTS: LazyLock<Vec<CertificateDer>> = LazyLock::new(|| {
    let mut files: Vec<_> = TRUST_VARIABLES.iter().filter_map(std::env::var_os).collect();
    files.sort();
    files.dedup();
    let load = |file| rustls_native_certs::load_certs_from_paths(Some(Path::new(file)), None).certs;
    let mut roots = rustls_native_certs::load_native_certs().certs;
    roots.extend(files.iter().flat_map(load));
    roots.sort_by(|a, b| a[..].cmp(b));
    roots.dedup();
    roots
});

/// The authority is generated for this process. Its key is never written anywhere.
static AUTHORITY: LazyLock<CertifiedIssuer<KeyPair>> = LazyLock::new(|| {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "toolgate, for this run only");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let made = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
    made.expect("these parameters are valid")
});

static CLIENT: LazyLock<Option<Arc<ClientConfig>>> = LazyLock::new(|| {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(ROOTS.iter().cloned());
    let verifier = Verifier(
        WebPkiServerVerifier::builder_with_provider(store.into(), provider()).build().ok()?,
    );
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .ok()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Some(builder.with_no_client_auth().into())
});

#[expect(deprecated, reason = "it has no post-quantum key exchange, but builds in seconds")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// Reading the roots takes several milliseconds, which can pass while a runtime is planned.
pub(crate) fn read_roots_meanwhile() {
    tokio::task::spawn_blocking(|| LazyLock::force(&ROOTS));
}

/// The PEM bundle for programs inside: the host's roots, and toolgate's authority if any host is
/// inspected.
pub(super) fn bundle(with_authority: bool) -> Option<String> {
    let mut pem = String::new();
    for certificate in ROOTS.iter().chain(with_authority.then(|| AUTHORITY.der())) {
        pem += "-----BEGIN CERTIFICATE-----\n";
        for line in certificate.chunks(48) {
            let _ = writeln!(pem, "{}", BASE64_STANDARD.encode(line));
        }
        pem += "-----END CERTIFICATE-----\n";
    }
    Some(pem).filter(|pem| !pem.is_empty())
}

/// The same certificates, with the authority, in Java's JKS format. The JVM reads no PEM file.
pub(super) fn java_key_store() -> Vec<u8> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xFE, 0xED, 0xFE, 0xED, 0, 0, 0, 2];
    const TRUSTED_CERTIFICATE: [u8; 4] = [0, 0, 0, 2];
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [&MAGIC_AND_VERSION[..], &(ROOTS.len() as u32 + 1).to_be_bytes()].concat();
    for (index, certificate) in ROOTS.iter().chain([AUTHORITY.der()]).enumerate() {
        let (alias, time, size) =
            (text(&index.to_string()), [0; 8], (certificate.len() as u32).to_be_bytes());
        store.extend(
            [&TRUSTED_CERTIFICATE[..], &alias, &time, &text("X.509"), &size, certificate].concat(),
        );
    }
    // The format's checksum covers a password, which is the JVM's usual one, and a fixed phrase.
    let password = Vec::from_iter("changeit".encode_utf16().flat_map(u16::to_be_bytes));
    store.extend(
        sha1_smol::Sha1::from([&password[..], b"Mighty Aphrodite", &store].concat())
            .digest()
            .bytes(),
    );
    store
}

/// On a machine with no certificates, the config trusts no server, so that plain HTTP still works.
pub(crate) fn client_config() -> ClientConfig {
    CLIENT.as_deref().cloned().unwrap_or_else(|| {
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        builder
            .expect("ring has them")
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth()
    })
}

pub(super) fn connector(offers_http2: bool) -> Option<TlsConnector> {
    let mut config = CLIENT.clone()?;
    if offers_http2 {
        Arc::make_mut(&mut config).alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
    }
    Some(config.into())
}

pub(super) fn acceptor(
    host: &Host,
) -> Result<TlsAcceptor, Box<dyn std::error::Error + Send + Sync>> {
    // A client of a forwarded port may have used either name, and the proxy cannot tell which.
    let aliases = ["localhost", "127.0.0.1"].into_iter().filter(|_| host.loopback().is_some());
    let names: Vec<_> = [host.bare()].into_iter().chain(aliases.map(Into::into)).collect();
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, "toolgate");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python 3.13 insists on it.
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let chain = vec![params.signed_by(&key, &AUTHORITY)?.into()];
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
    Ok(Arc::new(config).into())
}

/// Like rustls's verifier, but also accepts a server certificate that is itself a trusted root, as
/// OpenSSL does. `openssl req -x509` makes such certificates.
#[derive(Debug)]
struct Verifier(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.0.verify_server_cert(own, chain, name, ocsp, now) {
            // An expired certificate fails with a different error, and so is not accepted here.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if ROOTS.contains(own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
