package criserver

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/images"
	"skiff/agent/mounts"
)

// imageService is the CRI's ImageService. Whoever can open the socket is root, so
// every image is open to them.
type imageService struct {
	runtimeapi.UnimplementedImageServiceServer
	server *Server
}

// findImage also takes the start of an ID, as crictl shows it.
func (s *Server) findImage(name string) (images.Image, bool) {
	if image, found := s.Images.Lookup(name); found || name == "" {
		return image, found
	}
	const shortestID = 12
	prefix := "sha256:" + strings.TrimPrefix(name, "sha256:")
	matches := slices.DeleteFunc(s.Images.List(), func(image images.Image) bool { return !strings.HasPrefix(image.ID, prefix) })
	if len(matches) != 1 || len(name) < shortestID {
		return images.Image{}, false
	}
	return matches[0], true
}

func describe(image images.Image) *runtimeapi.Image {
	told := &runtimeapi.Image{Id: image.ID, Size: uint64(image.Size), Spec: &runtimeapi.ImageSpec{Image: image.ID}}
	for _, name := range image.Names {
		if strings.Contains(name, "@") {
			told.RepoDigests = append(told.RepoDigests, name)
		} else {
			told.RepoTags = append(told.RepoTags, name)
		}
	}
	user, _, _ := strings.Cut(image.Config.User, ":")
	if uid, err := strconv.ParseInt(user, 10, 64); err == nil {
		told.Uid = &runtimeapi.Int64Value{Value: uid}
	} else {
		told.Username = user
	}
	return told
}

func (i imageService) ListImages(_ context.Context, request *runtimeapi.ListImagesRequest) (*runtimeapi.ListImagesResponse, error) {
	answer, name := &runtimeapi.ListImagesResponse{}, request.Filter.GetImage().GetImage()
	wanted, _ := i.server.findImage(name) // with none, no ID matches
	for _, image := range i.server.Images.List() {
		if name == "" || image.ID == wanted.ID {
			answer.Images = append(answer.Images, describe(image))
		}
	}
	return answer, nil
}

func (i imageService) ImageStatus(_ context.Context, request *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	if image, found := i.server.findImage(request.Image.GetImage()); found {
		return &runtimeapi.ImageStatusResponse{Image: describe(image)}, nil
	}
	return &runtimeapi.ImageStatusResponse{}, nil
}

func (i imageService) PullImage(ctx context.Context, request *runtimeapi.PullImageRequest) (*runtimeapi.PullImageResponse, error) {
	name, err := images.Normalize(request.Image.GetImage())
	if err != nil {
		return nil, invalid("%v", err)
	}
	var credentials []images.Credential
	if auth := request.Auth; proto.Size(auth) > 0 {
		credentials = []images.Credential{{Username: auth.Username, Password: auth.Password, Auth: auth.Auth, IdentityToken: auth.IdentityToken, RegistryToken: auth.RegistryToken}}
	}
	image, err := i.server.Images.Pull(ctx, name, credentials)
	if err != nil {
		return nil, status.FromContextError(err).Err()
	}
	return &runtimeapi.PullImageResponse{ImageRef: image.ID}, nil
}

func (i imageService) RemoveImage(_ context.Context, request *runtimeapi.RemoveImageRequest) (*runtimeapi.RemoveImageResponse, error) {
	s := i.server
	s.imageUse.Lock()
	defer s.imageUse.Unlock()
	image, found := s.findImage(request.Image.GetImage())
	if !found {
		return &runtimeapi.RemoveImageResponse{}, nil
	}
	for _, c := range listOf(s, s.containers) {
		if run := s.runOf(c); run.Exit == nil && (c.imageID == image.ID || slices.Contains(run.ImageIDs, image.ID)) {
			return nil, status.Errorf(codes.FailedPrecondition, "container %s is using the image", c.id)
		}
	}
	return &runtimeapi.RemoveImageResponse{}, s.Images.Remove(image.ID)
}

func (i imageService) ImageFsInfo(context.Context, *runtimeapi.ImageFsInfoRequest) (*runtimeapi.ImageFsInfoResponse, error) {
	used, err := mounts.Usage(i.server.ImagesDir)
	return &runtimeapi.ImageFsInfoResponse{ImageFilesystems: []*runtimeapi.FilesystemUsage{i.server.diskUsage(used)}}, err
}
