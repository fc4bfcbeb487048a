//! TLS towards clients, and the certificates that the other tests use too.

use std::io;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::GET;
use crate::harness::{Gateway, Setup, assert_contains, eventually, in_time};

pub(super) const SERVER_TLS: &str = "server.tls = { certificate = 'cert.pem', key = 'key.pem' }\n";

pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
pub(super) struct Credential {
    certificate: String,
    key: String,
}

impl Authority {
    pub(super) fn new() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap())
    }

    pub(super) fn pem(&self) -> String {
        self.0.pem()
    }

    pub(super) fn issue(&self, name: &str) -> Credential {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &self.0).unwrap();
        Credential { certificate: certificate.pem(), key: key.serialize_pem() }
    }

    /// A folder with `policy`, this authority as `ca.pem`, and the files of [`SERVER_TLS`].
    pub(super) fn setup(&self, policy: &str) -> Setup {
        let Credential { certificate, key } = self.issue("localhost");
        Setup::policy(policy).file("ca.pem", self.pem()).file("cert.pem", certificate).file("key.pem", key)
    }

    /// Connects as a client that trusts this authority and offers one protocol.
    pub(super) async fn connect(
        &self,
        gateway: &Gateway,
        protocol: &str,
        credential: Option<Credential>,
    ) -> io::Result<TlsStream<TcpStream>> {
        let mut trusted = RootCertStore::empty();
        trusted.add(self.0.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(trusted);
        let mut config = match credential.map(Credential::parse) {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).unwrap(),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![protocol.into()];
        let connector = TlsConnector::from(Arc::new(config));
        in_time("a handshake", connector.connect("localhost".try_into().unwrap(), gateway.raw().await.0))
            .await
    }

    async fn get(&self, gateway: &Gateway, credential: Option<Credential>) -> io::Result<String> {
        let mut stream = self.connect(gateway, "http/1.1", credential).await?;
        stream.write_all(GET.replace("\r\n\r\n", "\r\nconnection: close\r\n\r\n").as_bytes()).await?;
        let mut answer = String::new();
        in_time("an answer", stream.read_to_string(&mut answer)).await?;
        Ok(answer)
    }
}

impl Credential {
    fn parse(self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap();
        (vec![certificate], PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap())
    }

    pub(super) fn acceptor(self) -> TlsAcceptor {
        let (chain, key) = self.parse();
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Arc::new(config).into()
    }
}

#[tokio::test]
async fn a_renewed_certificate_is_used_once_its_key_is_there_too() {
    let (old, new) = (Authority::new(), Authority::new());
    let gateway = old.setup(SERVER_TLS).start().await;
    let renewed = new.issue("localhost");
    gateway.write("cert.pem", &renewed.certificate);
    assert_contains(&gateway.wait_for_log("policy not reloaded").await.to_string(), "key.pem");
    assert_contains(&old.get(&gateway, None).await.unwrap(), "200 OK");
    assert_eq!(gateway.upstream.last().header("x-forwarded-proto").unwrap(), "https");
    gateway.write("key.pem", &renewed.key);
    eventually("the new certificate", async || new.get(&gateway, None).await.is_ok()).await;
}

#[tokio::test]
async fn a_client_authority_keeps_all_others_out() {
    let authority = Authority::new();
    let gateway = authority.setup(&SERVER_TLS.replace(" }", ", client_ca = 'ca.pem' }")).start().await;
    assert!(authority.get(&gateway, None).await.is_err());
    assert!(authority.get(&gateway, Some(Authority::new().issue("client"))).await.is_err());
    assert_contains(&authority.get(&gateway, Some(authority.issue("client"))).await.unwrap(), "200 OK");
    assert_eq!(gateway.upstream.count(), 1);
}

#[tokio::test]
async fn a_handshake_must_finish_in_time() {
    let gateway =
        Authority::new().setup(&format!("{SERVER_TLS}server.header_timeout = '200ms'")).start().await;
    assert_eq!(gateway.raw().await.write([0x16, 3, 1]).await.read_to_end().await, "");
}
