//! TLS settings from the PEM files that a policy names.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, ensure};
use pegel_core::policy::Tls;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub(crate) const HTTP1: &[u8] = b"http/1.1";
pub(crate) const HTTP2: &[u8] = b"h2";

/// Read when the first HTTPS upstream needs them.
static SYSTEM_AUTHORITIES: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(store)
});

/// The server's side of TLS, offering HTTP/2 and HTTP/1.1.
pub(crate) fn acceptor(tls: &Tls) -> anyhow::Result<TlsAcceptor> {
    let (certificate, key) = (tls.certificate.display(), tls.key.display());
    let chain = certificates(&tls.pem.certificate).with_context(|| format!("cannot use {certificate}"))?;
    let private_key = PrivateKeyDer::from_pem_slice(&tls.pem.key)
        .ok()
        .with_context(|| format!("{key} holds no unencrypted private key in PEM form"))?;
    let verifier = match &tls.pem.client_ca {
        Some(pem) => {
            let trusted = authorities(pem).context("cannot use `client_ca`")?;
            WebPkiClientVerifier::builder_with_provider(trusted, provider()).build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, private_key)
        .with_context(|| format!("cannot use {certificate} with the key in {key}"))?;
    config.alpn_protocols = vec![HTTP2.to_vec(), HTTP1.to_vec()];
    Ok(Arc::new(config).into())
}

/// The client's side of TLS for one protocol. It trusts the authorities in `ca`, or else the system's.
pub(crate) fn connector(ca: Option<&[u8]>, protocol: &[u8]) -> anyhow::Result<TlsConnector> {
    let trusted = match ca {
        Some(pem) => authorities(pem).context("cannot use `ca`")?,
        None => Arc::clone(&SYSTEM_AUTHORITIES),
    };
    ensure!(!trusted.is_empty(), "this system has no certificate authorities: install them, or set `ca`");
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(trusted)
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol.to_vec()];
    Ok(Arc::new(config).into())
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn authorities(pem: &[u8]) -> anyhow::Result<Arc<RootCertStore>> {
    let mut store = RootCertStore::empty();
    for certificate in certificates(pem)? {
        store.add(certificate)?;
    }
    Ok(Arc::new(store))
}

fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "it holds no certificate in PEM form");
    Ok(certificates)
}
