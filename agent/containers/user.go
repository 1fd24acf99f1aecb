package containers

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	pathrs "github.com/cyphar/filepath-securejoin/pathrs-lite"
	"github.com/moby/sys/user"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/mounts"
)

const maxAccountFileBytes = 10 << 20

// resolveUser decides who the container runs as, from its settings and the image's accounts.
func resolveUser(rootfs, imageUser string, security *runtimeapi.LinuxContainerSecurityContext) (_ specs.User, home string, err error) {
	passwd, passwdErr := readAccounts(rootfs, "/etc/passwd")
	groups, groupErr := readAccounts(rootfs, "/etc/group")
	if err := errors.Join(passwdErr, groupErr); err != nil {
		return specs.User{}, "", err
	}
	name, group, _ := strings.Cut(imageUser, ":")
	if security.RunAsUser != nil {
		name, group = strconv.FormatInt(security.RunAsUser.Value, 10), ""
	} else if security.RunAsUsername != "" {
		name, group = security.RunAsUsername, ""
	}
	if security.RunAsGroup != nil {
		group = strconv.FormatInt(security.RunAsGroup.Value, 10)
	}
	lookUp := func(account string) (*user.ExecUser, error) {
		return user.GetExecUser(account, &user.ExecUser{Home: "/"}, bytes.NewReader(passwd), bytes.NewReader(groups))
	}
	// Given a group, the library leaves out the user's other groups.
	member, memberErr := lookUp(name)
	found, err := lookUp(name + ":" + group)
	if err := errors.Join(memberErr, err); err != nil {
		return specs.User{}, "", err
	}
	all := []uint32{uint32(found.Gid)}
	if security.SupplementalGroupsPolicy == runtimeapi.SupplementalGroupsPolicy_Merge {
		for _, gid := range member.Sgids {
			all = append(all, uint32(gid))
		}
	}
	for _, gid := range security.SupplementalGroups {
		all = append(all, uint32(gid))
	}
	slices.Sort(all)
	return specs.User{UID: uint32(found.Uid), GID: uint32(found.Gid), AdditionalGids: slices.Compact(all)}, found.Home, nil
}

// readAccounts reads a file of the image, which may be a link, a pipe or a device.
func readAccounts(rootfs, path string) (_ []byte, err error) {
	handle, err := pathrs.OpenInRoot(rootfs, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, handle.Close()) }()
	data, err := mounts.ReadRegular(handle, maxAccountFileBytes)
	if err != nil {
		return nil, fmt.Errorf("read the image's %s: %w", path, err)
	}
	return data, nil
}
