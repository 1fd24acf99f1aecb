package criclient

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/images"
)

// keeper implements [images.Keeper].
type keeper struct {
	name    string
	service runtimeapi.ImageServiceClient
}

// Keeper is the runtime's image service.
func (c *Connection) Keeper() images.Keeper {
	return keeper{c.info.Name, runtimeapi.NewImageServiceClient(c.grpc)}
}

func (k keeper) Name() string { return k.name }

func (k keeper) Disk(ctx context.Context) (string, error) {
	answer, err := k.service.ImageFsInfo(ctx, &runtimeapi.ImageFsInfoRequest{})
	if disks := answer.GetImageFilesystems(); len(disks) > 0 {
		return disks[0].FsId.GetMountpoint(), nil
	}
	return "", cmp.Or(err, errors.New("it names no file system"))
}

func (k keeper) List(ctx context.Context) (all []images.Image, err error) {
	answer, err := k.service.ListImages(ctx, &runtimeapi.ListImagesRequest{})
	for _, listed := range answer.GetImages() {
		image := images.Image{
			ID: listed.Id, Names: slices.Concat(listed.RepoTags, listed.RepoDigests), Size: int64(listed.Size),
			Pinned: listed.Pinned, Config: images.Config{User: listed.Username},
		}
		if listed.Uid != nil {
			image.Config.User = strconv.FormatInt(listed.Uid.Value, 10)
		}
		all = append(all, image)
	}
	return all, err
}

func (k keeper) Pull(ctx context.Context, fullName string, login images.Credential) (id string, err error) {
	request := &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: fullName, UserSpecifiedImage: fullName}}
	if login != (images.Credential{}) {
		request.Auth = &runtimeapi.AuthConfig{
			Username: login.Username, Password: login.Password, Auth: login.Auth, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
		}
	}
	pulled, err := k.service.PullImage(ctx, request)
	if err != nil {
		return "", err
	}
	// CRI-O answers with a name, and not the ID.
	answer, err := k.service.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: pulled.ImageRef}})
	return answer.GetImage().GetId(), err
}

func (k keeper) Remove(ctx context.Context, id string) error {
	_, err := k.service.RemoveImage(ctx, &runtimeapi.RemoveImageRequest{Image: &runtimeapi.ImageSpec{Image: id}})
	return ignoreGone(err)
}
