//! The members of an etcd cluster.

use crate::proto::{Empty, MemberAdd, MemberId, MemberList};
use crate::{Error, Etcd};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: u64,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    /// False from its addition until it first joins.
    pub has_joined: bool,
}

impl Etcd {
    /// The members, by id. Fails unless the one that answers is in touch with a quorum.
    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        // etcd 3.4 lists them from memory, so a read that needs a quorum comes first.
        self.revision().await?;
        let list: MemberList = self.call("/etcdserverpb.Cluster/MemberList", Empty {}).await?;
        let mut members = Vec::from_iter(list.members.into_iter().map(|member| Member {
            id: member.id,
            has_joined: !member.client_urls.is_empty(),
            peer_urls: member.peer_urls,
            client_urls: member.client_urls,
        }));
        members.sort_by_key(|member| member.id);
        Ok(members)
    }

    pub async fn add_member(&self, peer_url: &str) -> Result<(), Error> {
        let request = MemberAdd { peer_urls: vec![peer_url.to_owned()] };
        self.call("/etcdserverpb.Cluster/MemberAdd", request).await.map(|Empty {}| ())
    }

    pub async fn remove_member(&self, id: u64) -> Result<(), Error> {
        self.call("/etcdserverpb.Cluster/MemberRemove", MemberId { id }).await.map(|Empty {}| ())
    }
}
