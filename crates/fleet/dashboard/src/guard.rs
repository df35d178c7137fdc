//! Decides which requests are answered, and tells the browser what the page may do.
//!
//! Other users of this machine can reach the port, so each path starts with a token. No cookie is used, since a browser
//! would send it to every other port too. A web page can reach the port under a name of its own, so Host is checked.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use navarch_runtime::serving::Failure;
use parking_lot::Mutex;
use uuid::Uuid;

const LONGEST_TARGET: usize = 2048;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("allow", "GET"),
];

pub struct Guard {
    token: String,
    invitation: Mutex<Option<String>>,
}

#[derive(Debug, PartialEq)]
pub enum Admitted<'a> {
    /// The path after the token.
    To(&'a str),
    /// It is to be sent to [`Guard::root`].
    Redirected,
}

impl Guard {
    pub fn new() -> Self {
        Self { token: random(), invitation: Mutex::default() }
    }

    pub fn root(&self) -> String {
        format!("/{}/", self.token)
    }

    /// A path that is redirected to the root once.
    pub fn invite(&self) -> String {
        format!("/{}", self.invitation.lock().insert(random()))
    }

    pub fn admit<'a>(&self, request: &'a Parts) -> Result<Admitted<'a>, Failure> {
        let refuse = |code, message| Err(Failure::new(code, message));
        let mut hosts = request.headers.get_all(header::HOST).iter();
        if !hosts.next().is_some_and(is_loopback) || hosts.next().is_some() || request.uri.authority().is_some() {
            return refuse(StatusCode::FORBIDDEN, "the dashboard answers only to 127.0.0.1 and localhost");
        }
        if request.method != Method::GET {
            return refuse(StatusCode::METHOD_NOT_ALLOWED, "the dashboard is read-only, and takes only GET");
        }
        if request.uri.path_and_query().is_some_and(|target| target.as_str().len() > LONGEST_TARGET) {
            return refuse(StatusCode::URI_TOO_LONG, "the address is too long");
        }
        let length = request.headers.get(header::CONTENT_LENGTH);
        if length.is_some_and(|length| length != "0") || request.headers.contains_key(header::TRANSFER_ENCODING) {
            return refuse(StatusCode::PAYLOAD_TOO_LARGE, "a request must have no body");
        }
        let path = request.uri.path().trim_start_matches('/');
        let (first, rest) = path.split_once('/').map_or((path, None), |(first, rest)| (first, Some(rest)));
        let is_given = |secret: &str| verify_slices_are_equal(secret.as_bytes(), first.as_bytes()).is_ok();
        if is_given(&self.token) {
            Ok(rest.map_or(Admitted::Redirected, Admitted::To))
        } else if self.invitation.lock().take_if(|invitation| is_given(invitation)).is_some() {
            Ok(Admitted::Redirected)
        } else {
            refuse(StatusCode::FORBIDDEN, "open the address that navarch dashboard printed; it is new at each start")
        }
    }
}

/// For every response.
pub fn harden(headers: &mut HeaderMap) {
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

/// Any port will do, since an SSH tunnel may change it.
fn is_loopback(host: &HeaderValue) -> bool {
    let host = host.to_str().unwrap_or_default();
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    name == "127.0.0.1" || name.eq_ignore_ascii_case("localhost")
}

fn random() -> String {
    Uuid::new_v4().simple().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(guard: &Guard, path: &str, host: &str) -> Result<Option<String>, u16> {
        let (request, ()) = http::Request::get(path).header("host", host).body(()).unwrap().into_parts();
        match guard.admit(&request).map_err(|failure| failure.code.as_u16())? {
            Admitted::To(rest) => Ok(Some(rest.into())),
            Admitted::Redirected => Ok(None),
        }
    }

    #[test]
    fn only_the_names_of_loopback_are_hosts() {
        let guard = Guard::new();
        for host in ["127.0.0.1:8000", "localhost:1", "LOCALHOST"] {
            assert_eq!(admit(&guard, &guard.root(), host), Ok(Some("".into())), "{host}");
        }
        for host in ["", "example.test", "127.0.0.1.example.test:80", "localhost:80@example.test", "a.localhost"] {
            assert_eq!(admit(&guard, &guard.root(), host), Err(403), "{host}");
        }
    }

    #[test]
    fn an_invitation_works_once_and_is_not_the_token() {
        let guard = Guard::new();
        assert_eq!(admit(&guard, "/", "localhost"), Err(403));
        let invitation = guard.invite();
        assert_eq!(admit(&guard, &invitation, "example.test"), Err(403));
        assert_eq!(admit(&guard, &invitation, "localhost"), Ok(None));
        assert_eq!(admit(&guard, &invitation, "localhost"), Err(403));
    }
}
