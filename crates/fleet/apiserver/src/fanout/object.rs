//! One named object, wherever it is.

use axum::response::Response;
use http::StatusCode;
use navarch_api::abridge;
use navarch_api::kinds::PUBLIC_CLUSTER;
use navarch_runtime::serving::{Failure, reply};
use percent_encoding::percent_decode_str;
use serde_json::json;
use serde_json::value::RawValue;

use super::stamp::{Head, Stamp};
use super::{Fanout, Gaps, Part, Versions, each, unreadable};
use crate::message::no_such;

const NAMED: usize = 10;

impl Fanout {
    /// The object, as the one member that has it gives it.
    pub async fn get(self, parts: Vec<Part>, mut gaps: Gaps) -> Response {
        let answer = self.locate(parts, &mut gaps).await.and_then(|(part, object)| {
            let head = Head::of(&object).map_err(|error| unreadable(&part, error))?;
            let (mut versions, own) = (Versions::default(), &head.metadata.resource_version);
            versions.set(&Part { has_siblings: false, ..part.clone() }, own, own);
            let version = self.has_versions().then(|| versions.to_string());
            let stamp = Stamp { version: version.as_deref(), ..self.stamp(&part) };
            stamp.answer(&head, &object).map(reply).map_err(|error| unreadable(&part, error))
        });
        gaps.warn(answer)
    }

    /// A list with an item for each member that has the object.
    pub async fn get_each(self, parts: Vec<Part>, mut gaps: Gaps) -> Result<Response, Failure> {
        let found = self.find(parts, &mut gaps).await?;
        let stamped = found.iter().map(|(part, it)| self.stamp(part).object(it).map_err(|it| unreadable(part, it)));
        let items: Vec<_> = stamped.collect::<Result<_, _>>()?;
        let kind = self.gvk.map(|gvk| gvk.kind).unwrap_or_default() + "List";
        Ok(gaps
            .warn(reply(json!({"apiVersion": self.target.api_version, "kind": kind, "metadata": {}, "items": items}))))
    }

    /// The only member that has the object, and the object.
    pub async fn locate(&self, parts: Vec<Part>, gaps: &mut Gaps) -> Result<(Part, Box<RawValue>), Failure> {
        let mut found = self.find(parts, gaps).await?;
        let name = percent_decode_str(&self.target.name).decode_utf8_lossy();
        if found.len() > 1 {
            let names = Vec::from_iter(found.iter().map(|(part, _)| part.cluster.name()));
            let paths = Vec::from_iter(found.iter().map(|(part, _)| self.direct_path(part)));
            let (names, paths, plural) = (abridge(&names, NAMED), abridge(&paths, NAMED), &self.target.plural);
            let message = format!("{plural} {name:?} is in several clusters ({names}); name one of them: {paths}");
            return Err(Failure::new(StatusCode::CONFLICT, message));
        }
        // Scripts and controllers take 404 to mean that it is gone.
        found.pop().ok_or_else(|| match gaps.silent() {
            Some(Failure { message, .. }) => Failure::unavailable(format!(
                "{} {name:?} may be in a member that does not answer; {message}",
                self.target.plural
            )),
            None => no_such(&self.target.plural, &name),
        })
    }

    /// The object's path through its cluster's own proxy.
    pub fn direct_path(&self, part: &Part) -> String {
        let (root, path) = (PUBLIC_CLUSTER.api_version(), self.target.path_in(&part.namespace));
        format!("/apis/{root}/clusters/{}/proxy{path}", part.cluster.name())
    }

    async fn find(&self, parts: Vec<Part>, gaps: &mut Gaps) -> Result<Vec<(Part, Box<RawValue>)>, Failure> {
        let query = &self.query.shared();
        let look = |part: Part| async move {
            match self.read(&part, self.path(&part, query)).await {
                Err(failure) if failure.code == StatusCode::NOT_FOUND => Ok(None),
                answer => answer.map(Some),
            }
        };
        let answers = gaps.sift(each(parts, look).await);
        gaps.check(!answers.is_empty())?;
        Ok(answers.into_iter().filter_map(|(part, object)| Some((part, object?))).collect())
    }
}
