package persistent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

const (
	reasonResizeFailed = "FileSystemResizeFailed"
	// notRequiredAnnotation is the resizer's word that nodes have nothing to do.
	notRequiredAnnotation = "volume.kubernetes.io/node-expansion-not-required"
)

// awaitsNode reports whether the volume has grown, and the claim waits for its file system.
func awaitsNode(claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) bool {
	if volume.Spec.Capacity.Storage().Value() <= claim.Status.Capacity.Storage().Value() {
		return false
	}
	switch claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage] {
	case corev1.PersistentVolumeClaimNodeResizePending, corev1.PersistentVolumeClaimNodeResizeInProgress:
		return true
	case "":
		return slices.ContainsFunc(claim.Status.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
			return c.Type == corev1.PersistentVolumeClaimFileSystemResizePending
		})
	}
	return false
}

func needsExpansion(e entry, s source) bool {
	if s.claim == nil || e.ReadOnly {
		return false
	}
	// Each node of a shared volume has its own part to do, even once another has finished the claim.
	size := s.Spec.Capacity.Storage().Value()
	behind := e.Kind == driven && e.Size < size && s.claim.Status.Capacity.Storage().Value() >= size &&
		s.manyWriters() && s.claim.Annotations[notRequiredAnnotation] != "true"
	return behind || awaitsNode(s.claim, s.PersistentVolume)
}

// expand does the node's part of an expansion, if there is one, and says so on the claim.
func (p Pod) expand(ctx context.Context, e entry, s source) (entry, error) {
	if !needsExpansion(e, s) {
		return e, nil
	}
	size := s.Spec.Capacity.Storage().DeepCopy()
	awaited, err := p.markClaim(ctx, s, func(claim *corev1.PersistentVolumeClaimStatus) {
		setResizeStatus(claim, corev1.PersistentVolumeClaimNodeResizeInProgress)
	})
	// The copy of the claim may be a moment old.
	if err != nil || !awaited && awaitsNode(s.claim, s.PersistentVolume) {
		return e, err
	}
	if failure := p.grow(ctx, e, s, size.Value()); failure != nil {
		_, err := p.markClaim(ctx, s, func(claim *corev1.PersistentVolumeClaimStatus) { noteFailure(claim, failure) })
		return e, errors.Join(fmt.Errorf("MountVolume.NodeExpandVolume failed for volume %q : %w", e.Label, failure), err)
	}
	if _, err := p.markClaim(ctx, s, func(claim *corev1.PersistentVolumeClaimStatus) {
		claim.Capacity = corev1.ResourceList{corev1.ResourceStorage: size}
		delete(claim.AllocatedResourceStatuses, corev1.ResourceStorage)
		claim.Conditions = slices.DeleteFunc(claim.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
			return slices.Contains([]corev1.PersistentVolumeClaimConditionType{
				corev1.PersistentVolumeClaimResizing, corev1.PersistentVolumeClaimFileSystemResizePending,
				corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError,
			}, c.Type)
		})
	}); err != nil {
		return e, err
	}
	message := fmt.Sprintf("MountVolume.NodeExpandVolume succeeded for volume %q %s", e.Label, p.NodeName)
	p.Event(corev1.EventTypeNormal, "FileSystemResizeSuccessful", message)
	p.Events.Event(s.claim, corev1.EventTypeNormal, "FileSystemResizeSuccessful", message)
	e.Size = size.Value()
	return e, nil
}

func (p Pod) grow(ctx context.Context, e entry, s source, bytes int64) error {
	if e.Kind == device && !e.Block {
		return p.deviceOf(s).Grow(ctx, e.Path)
	}
	if e.Kind != driven {
		return nil
	}
	secrets, err := p.secret(ctx, s.Spec.CSI.NodeExpandSecretRef)
	if err != nil {
		return err
	}
	driver, err := p.connect(&e)
	if err != nil {
		return err
	}
	defer driver.Close()
	if !driver.Can(spec.NodeServiceCapability_RPC_EXPAND_VOLUME) {
		return nil
	}
	_, err = driver.NodeExpandVolume(p.lifetime, &spec.NodeExpandVolumeRequest{
		VolumeId: e.Handle, VolumePath: e.Path, StagingTargetPath: e.stagedAt(), VolumeCapability: capability(driver, s),
		CapacityRange: &spec.CapacityRange{RequiredBytes: bytes}, Secrets: secrets,
	})
	return err
}

// markClaim changes the claim's status, and reports whether it was still waiting for a node.
func (p Pod) markClaim(ctx context.Context, s source, alter func(*corev1.PersistentVolumeClaimStatus)) (awaited bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	claims := p.Client.CoreV1().PersistentVolumeClaims(s.claim.Namespace)
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		claim, err := claims.Get(ctx, s.claim.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if awaited = claim.UID == s.claim.UID && awaitsNode(claim, s.PersistentVolume); !awaited {
			return nil
		}
		before := claim.Status.DeepCopy()
		if alter(&claim.Status); !apiequality.Semantic.DeepEqual(before, &claim.Status) {
			_, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
		}
		return err
	})
	return awaited, err
}

func setResizeStatus(claim *corev1.PersistentVolumeClaimStatus, to corev1.ClaimResourceStatus) {
	claim.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: to}
}

// noteFailure writes its condition once. Each write would wake the pod for another try.
func noteFailure(claim *corev1.PersistentVolumeClaimStatus, failure error) {
	if slices.Contains([]codes.Code{codes.InvalidArgument, codes.OutOfRange, codes.NotFound}, status.Code(failure)) {
		setResizeStatus(claim, corev1.PersistentVolumeClaimNodeResizeInfeasible)
	}
	if !slices.ContainsFunc(claim.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
		return c.Type == corev1.PersistentVolumeClaimNodeResizeError
	}) {
		claim.Conditions = append(claim.Conditions, corev1.PersistentVolumeClaimCondition{
			Type: corev1.PersistentVolumeClaimNodeResizeError, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(),
			Message: fmt.Sprintf("failed to expand pvc with %v", failure),
		})
	}
}
