//! TLS settings, from PEM, PKCS12 or JKS stores.
