//! Who is let in. A page of another site can make a browser send requests here, by this address or by a name of its
//! own that leads here, so the host and the origin are checked before anything else.

use std::net::IpAddr;

use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{Request, StatusCode};

use super::Link;
use super::answer::Refusal;
use crate::server::{bad_password, has_secret};
use crate::{ErrorKind, Result};

pub(super) fn check_site<B>(link: &Link, request: &Request<B>) -> Result<(), Refusal> {
    let refusal =
        |why: &str| Refusal::new(StatusCode::FORBIDDEN, ErrorKind::Forbidden.because(why));
    let host = request.headers().get(HOST);
    let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let Some(host) = host.filter(|host| is_ours(link, host.host())) else {
        return Err(refusal(
            "the request is for another host; use this server's address, or a name in its certificate",
        ));
    };
    let scheme = link.shared.identity.as_ref().map_or("http", |_| "https");
    match request.headers().get(ORIGIN) {
        Some(origin) if *origin != *format!("{scheme}://{host}") => {
            Err(refusal("the request comes from a page of another origin"))
        }
        _ => Ok(()),
    }
}

/// The port is not checked, since a tunnel may change it.
fn is_ours(link: &Link, host: &str) -> bool {
    let host = host.trim_matches(['[', ']']);
    let address = host.parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.is_loopback() || address == link.address.ip())
        || (link.shared.identity.as_ref()).is_some_and(|identity| identity.is_for(host))
}

pub(super) fn check_password<B>(link: &Link, request: &Request<B>) -> Result<()> {
    let given = request.headers().get(AUTHORIZATION);
    let given = given.and_then(|given| given.to_str().ok());
    let is_right = given.is_some_and(|given| has_secret(given, &[&link.shared.password]));
    is_right.then_some(()).ok_or_else(bad_password)
}
