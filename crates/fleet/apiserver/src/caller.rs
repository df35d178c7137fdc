//! The user behind a request, and the headers with which another server is asked to act as them.

use http::{HeaderMap, HeaderName, HeaderValue, header};
use navarch_runtime::User;
use percent_encoding::percent_decode_str;

use crate::message;

const USER: &str = "impersonate-user";
const GROUP: &str = "impersonate-group";

/// Values stay header bytes from end to end, so no name can be read as anything else on the way.
pub struct Caller {
    pub user: HeaderValue,
    pub uid: Option<HeaderValue>,
    pub groups: Vec<HeaderValue>,
    pub extra: Vec<(String, Vec<HeaderValue>)>,
}

impl Caller {
    /// As an access review names them.
    pub fn user(&self) -> User {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let extra = self.extra.iter().map(|(key, values)| {
            (percent_decode_str(key).decode_utf8_lossy().into_owned(), values.iter().map(text).collect())
        });
        User {
            username: text(&self.user),
            uid: self.uid.as_ref().map(text).unwrap_or_default(),
            groups: self.groups.iter().map(text).collect(),
            extra: extra.collect(),
        }
    }

    /// The headers for the hub, which knows all of the caller's identity.
    pub fn on_hub(&self, received: &HeaderMap) -> HeaderMap {
        let mut headers = self.as_user(received);
        headers.extend(self.uid.clone().map(|uid| (HeaderName::from_static("impersonate-uid"), uid)));
        for group in &self.groups {
            headers.append(GROUP, group.clone());
        }
        for (key, values) in &self.extra {
            let name = HeaderName::try_from(format!("impersonate-extra-{key}")).ok();
            headers.extend(values.iter().filter_map(|value| Some((name.clone()?, value.clone()))));
        }
        headers
    }

    /// The headers for a member, where the hub's account may impersonate only listed users and groups.
    pub fn on_member(&self, received: &HeaderMap) -> HeaderMap {
        let mut headers = self.as_user(received);
        let implied = ["system:authenticated", "system:unauthenticated"];
        let groups: Vec<_> = self.groups.iter().filter(|group| !implied.iter().any(|it| group == it)).collect();
        if !self.is_plain_service_account(&groups) {
            for group in groups {
                headers.append(GROUP, group.clone());
            }
        }
        headers
    }

    /// A member adds a service account's own groups by itself if none is named, so nobody need be granted them.
    fn is_plain_service_account(&self, groups: &[&HeaderValue]) -> bool {
        let account = self.user.to_str().ok().and_then(|user| user.strip_prefix("system:serviceaccount:"));
        let Some((namespace, _)) = account.and_then(|account| account.split_once(':')) else { return false };
        matches!(groups, [all, own] if *all == "system:serviceaccounts" && **own == format!("system:serviceaccounts:{namespace}"))
    }

    /// The received headers, with no credential or identity but the caller's name.
    fn as_user(&self, received: &HeaderMap) -> HeaderMap {
        let claims_identity = |name: &HeaderName| {
            name == header::AUTHORIZATION
                || ["impersonate-", "x-remote-"].iter().any(|it| name.as_str().starts_with(it))
        };
        let mut headers = message::end_to_end(received, |name| name != header::HOST && !claims_identity(name));
        headers.insert(USER, self.user.clone());
        headers
    }
}

/// Takes the caller out of the headers for a member.
pub fn forget(headers: &mut HeaderMap) {
    headers.remove(USER);
    headers.remove(GROUP);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_authenticated_identity_is_passed_on() {
        let value = HeaderValue::from_static;
        let groups = vec![value("ops"), value("system:authenticated")];
        let caller = Caller { user: value("ann"), uid: None, groups, extra: vec![("scope".into(), vec![value("a")])] };
        let received = [
            ("accept", "*/*"),
            ("authorization", "Bearer t"),
            ("impersonate-user", "root"),
            ("impersonate-group", "system:masters"),
            ("x-remote-user", "root"),
            ("connection", "impersonate-user, x-hop"),
            ("x-hop", "1"),
        ];
        let received = received.into_iter().map(|(name, text)| (HeaderName::from_static(name), value(text))).collect();
        let lines = |headers: HeaderMap| -> Vec<_> {
            headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect()
        };
        let shared = ["accept: */*", "impersonate-user: ann", "impersonate-group: ops"];
        assert_eq!(lines(caller.on_member(&received)), shared);
        let hub_only = ["impersonate-group: system:authenticated", "impersonate-extra-scope: a"];
        assert_eq!(lines(caller.on_hub(&received)), [&shared[..], &hub_only].concat());
    }
}
