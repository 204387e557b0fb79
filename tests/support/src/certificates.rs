//! A temporary certificate authority.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// A new authority, and one certificate from it for servers and one for clients, all as PEM.
#[derive(Clone)]
pub struct Certificates {
    pub ca: String,
    pub client_cert: String,
    pub client_key: String,
    pub(crate) server_cert: String,
    pub(crate) server_key: String,
}

impl Certificates {
    pub fn generate() -> Self {
        Self::generate_for_host("127.0.0.1")
    }

    /// The certificates are valid only for `host`, which is a DNS name or an IP address.
    pub fn generate_for_host(host: &str) -> Self {
        Self::try_generate(host).expect("cannot generate certificates")
    }

    fn try_generate(host: &str) -> Result<Self, rcgen::Error> {
        let mut authority = make_certificate_params("test authority", host)?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, generate_key()?)?;
        let issue = |name| {
            let key = generate_key()?;
            let cert = make_certificate_params(name, host)?.signed_by(&key, &authority)?;
            Ok::<_, rcgen::Error>((cert.pem(), key.serialize_pem()))
        };
        let (server_cert, server_key) = issue("test server")?;
        let (client_cert, client_key) = issue("test client")?;
        Ok(Self { ca: authority.pem(), client_cert, client_key, server_cert, server_key })
    }
}

/// With the default curve, P-384, the handshakes of the tests' many clients delay their renewals.
fn generate_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn make_certificate_params(name: &str, host: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new([host.to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
