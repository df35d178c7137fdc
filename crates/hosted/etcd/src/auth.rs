//! etcd's users and roles. Each change to them fails other clients' calls in flight, so none is sent needlessly.

use crate::error::unless;
use crate::proto::{Empty, GrantPermission, GrantRole, Name, Permission, Range, Role, User, UserAdd, UserOptions};
use crate::{Error, Etcd};

pub(crate) const ROOT: &str = "root";
const NOT_FOUND: &str = "name not found";
const EXISTS: &str = "name already exists";

/// What a tenant may do with its keys. The numbers are etcd's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    ReadOnly = 0,
    ReadWrite = 2,
}

impl Etcd {
    /// Whether this client is refused keys that are not its own. Ask it with the certificate of a user that etcd does
    /// not know: 3.4 has no call that tells whether authentication is on, and this also proves that it works.
    pub async fn is_restricted(&self) -> Result<bool, Error> {
        Ok(unless("permission denied", self.revision().await)?.is_none())
    }

    /// Fails unless this client may manage users.
    pub async fn check_root(&self) -> Result<(), Error> {
        self.call("/etcdserverpb.Auth/RoleGet", named("navarch/probe"))
            .await
            .map(|Empty {}| ())
            .or_else(|error| if error.says(NOT_FOUND) { Ok(()) } else { Err(error) })
    }

    /// Turns authentication on, after giving the root role to `administrator`, who would otherwise be locked out.
    pub async fn enable_authentication(&self, administrator: &str) -> Result<(), Error> {
        self.add_role(ROOT).await?;
        self.give_role(ROOT, ROOT).await?;
        self.give_role(administrator, ROOT).await?;
        self.call("/etcdserverpb.Auth/AuthEnable", Empty {}).await.map(|Empty {}| ())
    }

    pub(crate) async fn roles_of(&self, user: &str) -> Result<Option<Vec<String>>, Error> {
        let found = unless(NOT_FOUND, self.call::<_, User>("/etcdserverpb.Auth/UserGet", named(user)).await)?;
        Ok(found.map(|user| user.roles))
    }

    pub(crate) async fn permissions_of(&self, role: &str) -> Result<Option<Vec<Permission>>, Error> {
        let found = unless(NOT_FOUND, self.call::<_, Role>("/etcdserverpb.Auth/RoleGet", named(role)).await)?;
        Ok(found.map(|role| role.permissions))
    }

    /// Creates `role` if it is missing, and sets its access to `folder`.
    pub(crate) async fn permit(&self, role: &str, folder: &str, access: Access) -> Result<(), Error> {
        let Range { key, range_end, .. } = Range::folder(folder);
        let permission = Permission { kind: access as i32, key, range_end };
        match self.permissions_of(role).await? {
            Some(held) if held.contains(&permission) => return Ok(()),
            Some(_) => {}
            None => self.add_role(role).await?,
        }
        let grant = GrantPermission { role: role.into(), permission };
        self.call("/etcdserverpb.Auth/RoleGrantPermission", grant).await.map(|Empty {}| ())
    }

    /// Creates `user` if it is missing. It has no password, so only a certificate can name it.
    pub(crate) async fn give_role(&self, user: &str, role: &str) -> Result<(), Error> {
        match self.roles_of(user).await? {
            Some(roles) if roles.iter().any(|held| held == role) => return Ok(()),
            Some(_) => {}
            None => {
                let add = UserAdd { name: user.into(), options: UserOptions { no_password: true } };
                unless(EXISTS, self.call::<_, Empty>("/etcdserverpb.Auth/UserAdd", add).await)?;
            }
        }
        let grant = GrantRole { user: user.into(), role: role.into() };
        self.call("/etcdserverpb.Auth/UserGrantRole", grant).await.map(|Empty {}| ())
    }

    pub(crate) async fn delete_user(&self, user: &str) -> Result<(), Error> {
        unless(NOT_FOUND, self.call::<_, Empty>("/etcdserverpb.Auth/UserDelete", named(user)).await).map(drop)
    }

    pub(crate) async fn delete_role(&self, role: &str) -> Result<(), Error> {
        unless(NOT_FOUND, self.call::<_, Empty>("/etcdserverpb.Auth/RoleDelete", named(role)).await).map(drop)
    }

    async fn add_role(&self, role: &str) -> Result<(), Error> {
        unless(EXISTS, self.call::<_, Empty>("/etcdserverpb.Auth/RoleAdd", named(role)).await).map(drop)
    }
}

fn named(name: &str) -> Name {
    Name { name: name.into() }
}
