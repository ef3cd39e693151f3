//! The server's certificate.

use std::sync::Arc;

use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::tokio::TlsAcceptor;
use pgwire::tokio::tokio_rustls::rustls::pki_types::pem::PemObject;
use pgwire::tokio::tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use pgwire::tokio::tokio_rustls::rustls::{ServerConfig, crypto};

use crate::config::TlsConfig;
use crate::error::{Context, Result, err};

pub struct Tls {
    pub acceptor: TlsAcceptor,
    pub required: bool,
    pem: Vec<u8>,
}

impl Tls {
    pub fn load(config: &TlsConfig) -> Result<Self> {
        let (cert_file, key_file) = (config.cert.display(), config.key.display());
        let pem = std::fs::read(&config.cert).context(|| format!("tls.cert {cert_file}"))?;
        let chain =
            CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| err!(Config, "tls.cert {cert_file} holds no certificate in PEM"))?;
        let key = std::fs::read(&config.key).context(|| format!("tls.key {key_file}"))?;
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| err!(Config, "tls.key {key_file} holds no unencrypted private key in PEM"))?;
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but every other TLS user in the binary links it"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| {
                err!(Config, "tls.cert {cert_file} and tls.key {key_file} cannot be used together: {error}")
            })?;
        // A client that starts with TLS at once must name the protocol.
        server.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self { acceptor: Arc::new(server).into(), required: config.required, pem })
    }

    /// A login that is bound to the certificate; none if its signature has no hash to bind to.
    pub fn bound_login(&self) -> Option<ScramServerAuth> {
        let mut login = ScramServerAuth::new();
        login.configure_certificate(&self.pem).ok().map(|()| login)
    }
}
