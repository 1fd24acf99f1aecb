package pods

import (
	"hash/fnv"
	"strconv"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
)

// HashedName names the object that holds one of an owner's templates.
func HashedName(owner string, template []byte, collisions int32) (name, hash string) {
	digest := fnv.New32a()
	digest.Write(template)
	digest.Write([]byte(strconv.Itoa(int(collisions))))
	hash = rand.SafeEncodeString(strconv.FormatUint(uint64(digest.Sum32()), 10))
	return owner[:min(len(owner), validation.DNS1123SubdomainMaxLength-len(hash)-1)] + "-" + hash, hash
}
