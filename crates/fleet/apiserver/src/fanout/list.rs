//! One list with the items of many members, in the order of their names. No item is held longer than it takes to pass.
//!
//! A client takes the version of a paged list from its first page. So that page asks every member for its version, and
//! all pages are read at exactly those.

use std::collections::VecDeque;

use axum::body::Body;
use axum::response::Response;
use navarch_runtime::METADATA_ONLY;
use navarch_runtime::serving::Failure;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::gaps::is_answer;
use super::items::Items;
use super::stamp::{Head, Stamp};
use super::versions::{Versions, decode, encode};
use super::{Fanout, Gaps, PARALLEL, Part, Sink, each, streamed, unreadable};

/// The `continue` of a page: where the next one starts.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Token {
    rv: String,
    cluster: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    /// The member's own.
    #[serde(rename = "continue", skip_serializing_if = "String::is_empty")]
    next: String,
    /// How many of the items that follow have been given already.
    #[serde(skip_serializing_if = "navarch_api::is_default")]
    skip: u64,
}

type Opened = Vec<(Part, Result<Body, Failure>)>;

impl Fanout {
    /// The whole list. A member that fails from the start is left out.
    pub async fn list(self, parts: Vec<Part>, mut gaps: Gaps) -> Result<Response, Failure> {
        let from_cache = if self.query.get("resourceVersion") == "0" { "0" } else { "" };
        let (this, query) = (&self, &self.query.shared().with("resourceVersion", from_cache));
        let opened =
            gaps.sift(each(parts, |part| async move { this.open(&part, this.path(&part, query)).await }).await);
        gaps.check(!opened.is_empty())?;
        let opened = opened.into_iter().map(|(part, body)| (part, Ok(body))).collect();
        let page = Page::new(self, Versions::default(), Token::default(), None);
        Ok(gaps.warn(streamed(|sink| page.write(opened, sink))))
    }

    /// One page, if the query asks for that.
    pub async fn list_in_pages(self, mut parts: Vec<Part>, mut gaps: Gaps) -> Result<Response, Failure> {
        let (asked, next) = (self.query.get("resourceVersion"), self.query.get("continue"));
        let limit = match self.query.get("limit") {
            "" => 0,
            limit => limit.parse::<i64>().map_err(|_| Failure::bad_request("limit must be a whole number"))?,
        };
        // As an API server's cache does, version 0 takes no notice of a limit.
        let limit = u64::try_from(limit).ok().filter(|limit| *limit > 0 && asked != "0");
        // An informer names the version that it has, and would take a member that is left out now for an empty one.
        if let Some(seen) = Versions::parse(asked) {
            parts.iter_mut().for_each(|part| part.is_required |= seen.position(part).is_some());
        }
        let start = if !next.is_empty() {
            decode(next).ok_or_else(|| Failure::bad_request("continue is not a token that this API has given"))?
        } else if self.query.get("resourceVersionMatch") == "Exact" {
            Token { rv: asked.to_owned(), ..Token::default() }
        } else if limit.is_some() {
            let versions;
            (parts, versions) = self.present_versions(parts, &mut gaps).await?;
            Token { rv: versions.to_string(), ..Token::default() }
        } else {
            return self.list(parts, gaps).await;
        };
        let versions = Versions::parse(&start.rv);
        let versions =
            versions.ok_or_else(|| Failure::bad_request("the version is not one that this API has given"))?;
        parts.retain(|part| versions.position(part).is_some() && part.key() >= (&*start.cluster, &*start.namespace));
        let mut page = Page::new(self, versions, start, limit);
        page.waiting = parts.into();
        let first = page.open(1).await;
        if let Some(failure) = first.iter().find_map(|(_, it)| it.as_ref().err().filter(|it| !is_answer(it))) {
            return Err(failure.clone());
        }
        Ok(gaps.warn(streamed(|sink| page.write(first, sink))))
    }

    /// The parts that answer, and their versions.
    async fn present_versions(&self, parts: Vec<Part>, gaps: &mut Gaps) -> Result<(Vec<Part>, Versions), Failure> {
        let (this, query) = (&self.clone().accepting(METADATA_ONLY), &self.query.shared().with("limit", 1));
        let heads = each(parts, |part| async move { this.read::<Head>(&part, this.path(&part, query)).await }).await;
        let (heads, mut versions) = (gaps.sift(heads), Versions::default());
        gaps.check(!heads.is_empty())?;
        for (part, Head { metadata, .. }) in &heads {
            versions.set(part, &metadata.resource_version, &metadata.resource_version);
        }
        Ok((heads.into_iter().map(|(part, _)| part).collect(), versions))
    }
}

/// One response, while it is written.
struct Page {
    fanout: Fanout,
    versions: Versions,
    start: Token,
    limit: Option<u64>,
    /// The parts that have not been asked yet.
    waiting: VecDeque<Part>,
    given: u64,
    /// The list's own fields, as the first member has them. They follow the items, as in a list of custom resources.
    fields: serde_json::Map<String, Value>,
    /// A Table's, from the first member.
    columns: Option<Vec<Value>>,
}

impl Page {
    fn new(fanout: Fanout, versions: Versions, start: Token, limit: Option<u64>) -> Self {
        let (waiting, given, fields, columns) = Default::default();
        Self { fanout, versions, start, limit, waiting, given, fields, columns }
    }

    /// Where this page starts in the part.
    fn start_of(&self, part: &Part) -> Token {
        match part.key() {
            key if key == (&*self.start.cluster, &*self.start.namespace) => self.start.clone(),
            (cluster, namespace) => Token { cluster: cluster.into(), namespace: namespace.into(), ..Token::default() },
        }
    }

    async fn open(&mut self, count: usize) -> Opened {
        let parts = Vec::from_iter(self.waiting.drain(..count.min(self.waiting.len())));
        let this = &*self;
        let open = |part: Part| {
            let Token { next, skip, .. } = this.start_of(&part);
            let limit = this.limit.map(|limit| (limit - this.given).max(1).saturating_add(skip).to_string());
            let version = this.versions.position(&part).filter(|_| next.is_empty()).unwrap_or_default();
            let query = this.fanout.query.shared().with("limit", limit.unwrap_or_default()).with("continue", next);
            let query = query.with("resourceVersion", version);
            let query = query.with("resourceVersionMatch", if version.is_empty() { "" } else { "Exact" });
            async move { this.fanout.open(&part, this.fanout.path(&part, &query)).await }
        };
        each(parts, open).await
    }

    async fn write(mut self, mut opened: Opened, sink: Sink) -> Result<(), Failure> {
        let next = 'page: loop {
            // Asking twice as many each time is quick for a thousand short lists, and wastes little beside a long one.
            let count = (2 * opened.len()).min(PARALLEL);
            for (part, body) in opened {
                match body {
                    Ok(body) => {
                        if let Some(next) = self.pass(&part, Items::new(&part, body), &sink).await? {
                            break 'page Some(next);
                        }
                    }
                    Err(failure) if is_answer(&failure) => {}
                    // The page ends early, and the next request gets the failure with its status.
                    Err(_) if self.limit.is_some() => break 'page Some(self.start_of(&part)),
                    Err(failure) => return Err(failure),
                }
            }
            match self.waiting.front() {
                None => break None,
                Some(part) if self.is_full() => break Some(self.start_of(part)),
                Some(_) => opened = self.open(count).await,
            }
        };
        let _ = sink.send(Ok(self.ending(next))).await;
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.limit == Some(self.given)
    }

    /// Passes one part's items on. Returns where to go on, if the page ends within it.
    async fn pass(&mut self, part: &Part, mut items: Items, sink: &Sink) -> Result<Option<Token>, Failure> {
        let (start, mut seen) = (self.start_of(part), 0);
        let mut is_cut = false;
        while let Some(arrived) = items.next().await? {
            let (mut text, columns) = (Vec::new(), items.field::<Vec<Value>>("columnDefinitions"));
            for item in arrived {
                if seen >= start.skip {
                    is_cut = self.is_full();
                    if is_cut {
                        break;
                    }
                    let item = self.stamped(part, item, columns.as_deref()).map_err(|it| unreadable(part, it))?;
                    text.extend(if self.given == 0 { self.opening() } else { b"," });
                    text.extend(item.get().as_bytes());
                    self.given += 1;
                }
                seen += 1;
            }
            if !text.is_empty() {
                let _ = sink.send(Ok(text)).await;
            }
            // A list of custom resources gives its type at its end.
            if is_cut && !self.fields.is_empty() {
                return Ok(Some(Token { skip: seen, ..start }));
            }
        }
        let metadata = items.finish()?;
        self.versions.set(part, &metadata.resource_version, &metadata.resource_version);
        if self.fields.is_empty() && self.given == 0 {
            self.columns = items.field("columnDefinitions");
        }
        if self.fields.is_empty() {
            self.fields.extend(["apiVersion", "kind"].iter().filter_map(|it| Some((it.to_string(), items.field(it)?))));
        }
        if is_cut {
            return Ok(Some(Token { skip: seen, ..start }));
        }
        let (next, skip) = (metadata.r#continue, start.skip.saturating_sub(seen));
        Ok((!next.is_empty()).then_some(Token { next, skip, ..start }))
    }

    /// `columns` are those of the item's own Table, if it is a row.
    fn stamped(
        &mut self,
        part: &Part,
        item: Box<RawValue>,
        columns: Option<&[Value]>,
    ) -> anyhow::Result<Box<RawValue>> {
        if self.given == 0 && self.fields.is_empty() {
            self.columns = columns.map(<[Value]>::to_vec);
        }
        let stamp = self.fanout.stamp(part);
        match (&self.columns, columns) {
            (None, None) if stamp.annotation.is_none() => Ok(item),
            (None, None) => Ok(stamp.object(&item)?),
            (Some(wanted), Some(own)) => {
                let mut row: serde_json::Map<String, Value> = serde_json::from_str(item.get())?;
                // Members of other versions may have other columns.
                if let Some(cells) = row.get_mut("cells").filter(|_| wanted != own) {
                    let place = |column: &Value| own.iter().position(|it| it["name"] == column["name"]);
                    *cells =
                        wanted.iter().map(|it| place(it).map_or(json!(""), |place| cells[place].clone())).collect();
                }
                Ok(to_raw_value(&stamp.row(row.into())?)?)
            }
            _ => anyhow::bail!("only some of the clusters can show this kind as a table; ask for JSON"),
        }
    }

    fn opening(&self) -> &'static [u8] {
        if self.columns.is_some() { br#"{"rows":["# } else { br#"{"items":["# }
    }

    fn ending(mut self, next: Option<Token>) -> Vec<u8> {
        let opening = if self.given == 0 { self.opening() } else { b"" };
        let mut fields = match &self.fanout.gvk {
            _ if !self.fields.is_empty() => Value::from(self.fields),
            Some(gvk) => json!({"apiVersion": gvk.api_version(), "kind": format!("{}List", gvk.kind)}),
            None => json!({"apiVersion": "v1", "kind": "List"}),
        };
        if let Some(columns) = &mut self.columns {
            columns.extend(Stamp { annotation: self.fanout.annotation, ..Stamp::default() }.column());
            fields["columnDefinitions"] = json!(columns);
        }
        fields["metadata"] = json!({});
        if self.fanout.has_versions() {
            fields["metadata"]["resourceVersion"] = self.versions.to_string().into();
        }
        if let Some(next) = next {
            fields["metadata"]["continue"] = encode(&Token { rv: self.versions.to_string(), ..next }).into();
        }
        [opening, b"],", &fields.to_string().as_bytes()[1..], b"\n"].concat()
    }
}
