//! A tenant's user, role and keys.
//!
//! Tenants choose their own names, so each name is first claimed by a transaction in the etcd itself. Nothing is
//! granted, emptied or removed without that claim, and of two tenants that race for a name exactly one gets it.

use crate::auth::ROOT;
use crate::proto::{Compare, KeyValue, Operation, Range};
use crate::{Access, Error, Etcd, Taken};

const LONGEST_NAME: usize = 253;
/// etcd's own names, and the folder in which a Kubernetes cluster keeps its keys by default.
const RESERVED: [&str; 3] = [ROOT, "guest", "registry"];
const SCHEMAS: &str = "navarch/v1/schemas/";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    schema: String,
    user: String,
    /// Tells this tenant from every other, past or present.
    owner: String,
}

/// What to do about keys, a user or a role that are there before the claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    /// Take them if nobody has claimed them.
    Adopt,
    /// Take them even from the schema's last owner.
    TakeOver,
}

/// Whether a claim may be made in an etcd that others use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Allowed,
    /// Of two tenants that race for an empty etcd, exactly one gets it.
    Refused,
}

/// Whether `name` can be a schema or a user. Without a slash, no schema's folder lies inside another's.
pub fn check_name(name: &str) -> Result<(), String> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'));
    if !plain || name.is_empty() || name.len() > LONGEST_NAME || name.starts_with('.') {
        Err(format!("{name:?} must be 1 to {LONGEST_NAME} letters, digits, '-', '_' and '.', and not begin with '.'"))
    } else if RESERVED.contains(&name) {
        Err(format!("{name:?} is reserved; choose another name"))
    } else {
        Ok(())
    }
}

impl Share {
    pub fn new(schema: &str, user: &str, owner: &str) -> Result<Self, Error> {
        check_name(schema).map_err(|fault| Error::Misconfigured(format!("the schema {fault}")))?;
        check_name(user).map_err(|fault| Error::Misconfigured(format!("the user {fault}")))?;
        Ok(Self { schema: schema.into(), user: user.into(), owner: owner.into() })
    }

    pub fn schema(&self) -> &str {
        &self.schema
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    /// What all of the tenant's keys begin with.
    pub fn folder(&self) -> String {
        format!("/{}/", self.schema)
    }

    /// Makes the schema and the user this tenant's, or says who is in the way.
    pub async fn claim(&self, etcd: &Etcd, existing: Existing, sharing: Sharing) -> Result<(), Error> {
        let (schema_key, user_key) = (self.schema_key(), self.user_key());
        loop {
            let mut unchanged = Vec::new();
            if sharing == Sharing::Refused {
                unchanged.push(self.check_alone(etcd).await?);
            }
            let (schema, user) = (etcd.get(&schema_key).await?, etcd.get(&user_key).await?);
            let (schema, user) = (schema.as_ref(), user.as_ref());
            if self.owns(schema) && self.owns(user) {
                return Ok(());
            }
            let former = match existing {
                Existing::TakeOver => schema.map(|claim| &claim.value),
                Existing::Refuse | Existing::Adopt => None,
            };
            let is_free =
                |claim: Option<&KeyValue>| claim.is_none_or(|it| self.owns(claim) || Some(&it.value) == former);
            if !is_free(schema) {
                return Err(Taken::Schema(self.schema.clone()).into());
            } else if !is_free(user) {
                return Err(Taken::User(self.user.clone()).into());
            }
            self.check_unclaimed(etcd, existing).await?;
            unchanged.extend([Compare::unchanged(&schema_key, schema), Compare::unchanged(&user_key, user)]);
            let claims = vec![Operation::put(&schema_key, &self.owner), Operation::put(&user_key, &self.owner)];
            if etcd.txn(unchanged, claims).await? {
                return Ok(());
            }
        }
    }

    /// Claims only the user, in an etcd that would accept the tenant's certificate although the tenant is not there.
    pub async fn reserve_user(&self, etcd: &Etcd) -> Result<(), Error> {
        let key = self.user_key();
        if etcd.roles_of(&self.user).await?.is_none() {
            etcd.txn(vec![Compare::unchanged(&key, None)], vec![Operation::put(&key, &self.owner)]).await?;
        }
        if self.owns(etcd.get(&key).await?.as_ref()) { Ok(()) } else { Err(Taken::User(self.user.clone()).into()) }
    }

    /// Lets the user at the keys. Once this has returned with [`Access::ReadOnly`], no write of the tenant's can land.
    pub async fn allow(&self, etcd: &Etcd, access: Access) -> Result<(), Error> {
        self.check_claimed(etcd).await?;
        etcd.permit(&self.schema, &self.folder(), access).await?;
        etcd.give_role(&self.user, &self.schema).await
    }

    /// Removes the user and the role. The keys and the claim stay.
    pub async fn lock_out(&self, etcd: &Etcd) -> Result<(), Error> {
        self.check_claimed(etcd).await?;
        etcd.delete_role(&self.schema).await?;
        etcd.delete_user(&self.user).await
    }

    /// Deletes the keys.
    pub async fn empty(&self, etcd: &Etcd) -> Result<(), Error> {
        self.check_claimed(etcd).await?;
        etcd.delete(Range::folder(&self.folder())).await
    }

    /// Removes all that this tenant has in `etcd`, and nothing that another has under the same names.
    pub async fn remove(&self, etcd: &Etcd) -> Result<(), Error> {
        let (schema_key, user_key) = (self.schema_key(), self.user_key());
        // The user goes first, so that an API server that still runs cannot write behind the deletion.
        let user = etcd.get(&user_key).await?;
        if self.owns(user.as_ref()) {
            etcd.delete_user(&self.user).await?;
        }
        let schema = etcd.get(&schema_key).await?;
        if self.owns(schema.as_ref()) {
            etcd.delete_role(&self.schema).await?;
            let all = [Range::folder(&self.folder()), Range::key(&schema_key)].map(Operation::delete);
            etcd.txn(vec![Compare::unchanged(&schema_key, schema.as_ref())], all.into()).await?;
        }
        if self.owns(user.as_ref()) {
            let claim = Operation::delete(Range::key(&user_key));
            etcd.txn(vec![Compare::unchanged(&user_key, user.as_ref())], vec![claim]).await?;
        }
        Ok(())
    }

    /// Fails if anyone else has a claim or keys here. The result holds until someone makes a claim.
    async fn check_alone(&self, etcd: &Etcd) -> Result<Compare, Error> {
        let claims = etcd.range(Range::folder(SCHEMAS)).await?;
        if claims.kvs.iter().any(|claim| !self.owns(Some(claim))) {
            return Err(Error::Occupied);
        }
        // Kamaji's tenants and other clusters have keys and no claim.
        let (all, own) = (Range::folder("/"), Range::folder(&self.folder()));
        for (key, range_end) in [(all.key, own.key), (own.range_end, all.range_end)] {
            let first = Range { key, range_end, limit: 1, keys_only: true, ..Range::default() };
            if !etcd.range(first).await?.kvs.is_empty() {
                return Err(Error::Occupied);
            }
        }
        Ok(Compare::none_written_after(Range::folder(SCHEMAS), claims.header.revision))
    }

    /// A user or role that reaches further than this tenant's would is never taken.
    async fn check_unclaimed(&self, etcd: &Etcd, existing: Existing) -> Result<(), Error> {
        let (folder, refuse) = (Range::folder(&self.folder()), existing == Existing::Refuse);
        if refuse && !etcd.range(Range { limit: 1, ..folder.clone() }).await?.kvs.is_empty() {
            return Err(Taken::Keys(self.schema.clone()).into());
        }
        if let Some(permissions) = etcd.permissions_of(&self.schema).await?
            && (refuse || permissions.iter().any(|it| it.key != folder.key || it.range_end != folder.range_end))
        {
            return Err(Taken::Schema(self.schema.clone()).into());
        }
        match etcd.roles_of(&self.user).await? {
            Some(roles) if refuse || roles.iter().any(|role| *role != self.schema) => {
                Err(Taken::User(self.user.clone()).into())
            }
            _ => Ok(()),
        }
    }

    async fn check_claimed(&self, etcd: &Etcd) -> Result<(), Error> {
        let claim = etcd.get(&self.schema_key()).await?;
        if self.owns(claim.as_ref()) { Ok(()) } else { Err(Taken::Schema(self.schema.clone()).into()) }
    }

    fn owns(&self, claim: Option<&KeyValue>) -> bool {
        claim.is_some_and(|claim| claim.value == self.owner.as_bytes())
    }

    fn schema_key(&self) -> String {
        format!("{SCHEMAS}{}", self.schema)
    }

    fn user_key(&self) -> String {
        format!("navarch/v1/users/{}", self.user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_reach_outside_its_folder_or_be_one_of_etcds() {
        for name in ["a", "shop_eu-1", "v1.2", "0b1f6a52-6d0e-4d53-9c54-6e0c1f0f3a77"] {
            assert_eq!(check_name(name), Ok(()));
        }
        for name in ["", ".", "..", "a/b", "/", "a b", "a\n", "é", "root", "guest", "registry", &"a".repeat(254)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
