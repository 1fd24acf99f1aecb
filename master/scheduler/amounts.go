package scheduler

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// amounts counts CPU in thousandths and everything else in units.
type amounts struct {
	cpu, memory, pods int64
	others            map[corev1.ResourceName]int64
}

// vast stands for any larger quantity, which would overflow and then fit anywhere.
const vast = 1 << 50

func amountsOf(list corev1.ResourceList) (a amounts) {
	for name, quantity := range list {
		if quantity.CmpInt64(vast) > 0 {
			quantity = *resource.NewQuantity(vast, resource.BinarySI)
		}
		switch name {
		case corev1.ResourceCPU:
			a.cpu = quantity.MilliValue()
		case corev1.ResourceMemory:
			a.memory = quantity.Value()
		case corev1.ResourcePods:
			a.pods = quantity.Value()
		default:
			a.addOther(name, quantity.Value())
		}
	}
	return a
}

func (a *amounts) of(name corev1.ResourceName) int64 {
	switch name {
	case corev1.ResourceCPU:
		return a.cpu
	case corev1.ResourceMemory:
		return a.memory
	case corev1.ResourcePods:
		return a.pods
	}
	return a.others[name]
}

func (a *amounts) addOther(name corev1.ResourceName, amount int64) {
	if a.others == nil {
		a.others = map[corev1.ResourceName]int64{}
	}
	a.others[name] += amount
}

func (a *amounts) add(b amounts, sign int64) {
	a.cpu, a.memory, a.pods = a.cpu+sign*b.cpu, a.memory+sign*b.memory, a.pods+sign*b.pods
	for name, amount := range b.others {
		a.addOther(name, sign*amount)
	}
}

func spell(name corev1.ResourceName, amount int64) string {
	if name == corev1.ResourceCPU {
		return resource.NewMilliQuantity(amount, resource.DecimalSI).String()
	}
	return resource.NewQuantity(amount, resource.BinarySI).String()
}
